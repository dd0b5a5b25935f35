"""The files whose content is in a run's keys. Work that may have read other content is not stored."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from leakgrid.utils.errors import InputError

Stamp = tuple[int, ...] | None

_KEYED: ContextVar[tuple[dict[Path, str], Path] | None] = ContextVar("keyed files", default=None)
_STAMPS: ContextVar[Mapping[Path, Stamp] | None] = ContextVar("stamps", default=None)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> Stamp:
    """It differs after any write, even one that puts the old content back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def noting_files(store: Path) -> Iterator[None]:
    """For the length of a run. The files of its store are its own to change."""
    token = _KEYED.set(({}, store.absolute()))
    try:
        yield
    finally:
        _KEYED.reset(token)


def keyed_digest(path: Path) -> str:
    """A hash of the file, which must be the same whenever the run asks."""
    digest, run, path = file_digest(path), _KEYED.get(), path.absolute()
    if run and not path.is_relative_to(run[1]) and run[0].setdefault(path, digest) != digest:
        raise _changed(path)
    return digest


def keyed_files() -> dict[Path, str]:
    return dict(run[0]) if (run := _KEYED.get()) else {}


@contextmanager
def unchanged(files: Mapping[Path, str]) -> Iterator[None]:
    """Around a stage's work, in whichever process runs it: the files have these digests throughout."""
    stamps = {path: stamp(path) for path in files}
    for path, now in stamps.items():
        if now is None or _digest_at(path, now) != files[path]:
            raise _changed(path)
    token = _STAMPS.set(stamps)
    try:
        yield
        refuse_changes()
    finally:
        _STAMPS.reset(token)


def refuse_changes() -> None:
    """Before anything of the running stage is saved."""
    for path, before in (_STAMPS.get() or {}).items():
        if stamp(path) != before:
            raise _changed(path)


@lru_cache(maxsize=4096)
def _digest_at(path: Path, stamp: Stamp) -> str:
    return file_digest(path)


def _changed(path: Path) -> InputError:
    return InputError(f"{path.name} changed during the run, or differs on a worker; run the command again")
