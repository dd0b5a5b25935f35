"""Writing files so that a crash or a full disk leaves the old content or the new, never a part."""

import os
from pathlib import Path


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
