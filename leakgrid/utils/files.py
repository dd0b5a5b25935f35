"""Read a user's text, and write so that a crash or a full disk leaves the old content or the new."""

import os
from pathlib import Path

from leakgrid.utils.errors import InputError


def read_text(path: Path, characters: int = -1) -> str:
    """All of it, or its first so many characters."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(characters)
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text, since it holds NUL bytes; save it as UTF-8")
    return text


def write_durably(path: Path, content: bytes, *, private: bool = False) -> None:
    mode = 0o600 if private else 0o666
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """A private file can be read by its owner alone, from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        write_durably(partial, content.encode() if isinstance(content, str) else content, private=private)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
