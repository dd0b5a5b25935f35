"""Fetch a data file that is not yet in the data folder."""

import gzip
import hashlib
import logging
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from leakgrid.utils.errors import InputError

DAMAGED = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile)
"""What a failed download or a damaged archive raises."""


def mirrors_field(*urls: str) -> Any:
    """The setting of a data set that says where it comes from. It changes no result."""
    return Field(urls, exclude=True, repr=False, description="Where to download it.")


@contextmanager
def reporting_damage(path: Path, *others: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = (*DAMAGED, *others)
    try:
        yield
    except faults as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to download it again.") from error


def unpacked_digest(path: Path) -> str:
    """Honest copies of a gzip file differ in their headers, so the bytes inside are what is compared."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def fetch(
    path: Path, mirrors: Sequence[str], checksum: str, digest: Callable[[Path], str] = unpacked_digest
) -> Path:
    """The file at `path`, downloaded first if need be from the first mirror whose copy has the checksum."""
    if path.exists():
        return path
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    faults = []
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{path.name}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as scratch:
                copy = Path(pooch.retrieve(url, None, path.name, scratch))
                if digest(copy) == checksum:
                    return copy.replace(path)
            faults.append(f"{url}: wrong checksum")
        except DAMAGED as error:
            answer = getattr(getattr(error, "response", None), "status_code", None)
            faults.append(f"{url}: {f'HTTP {answer}' if answer else type(error).__name__}")
    raise InputError(
        f"{path.name} could not be downloaded ({'; '.join(faults)}). "
        f"Put it in {path.parent} by hand, or name another folder with --data-dir."
    )
