"""Hashes of content, so that a stored result is served only for the very files and code that gave it."""

import hashlib
import pickle
import sys
import uuid
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from leakgrid.utils.keyed_files import file_digest, keyed_digest

KEYED_PACKAGES: set[str] = set()
"""Those whose files are in some key. A worker must have the same files."""
KEYED_MODULES: set[str] = set()
"""The user's modules that are in some key as they stand in memory. A worker must not import them afresh."""


def content_digest(path: Path) -> str:
    """A hash of a file's bytes, or of all the files in a folder."""
    if path.is_dir():
        listing = [(child.name, content_digest(child)) for child in sorted(path.iterdir())]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    return keyed_digest(path)


@cache
def package_digest(name: str) -> str:
    """A hash of the Python files of an imported package, or of the one file of a module."""
    KEYED_PACKAGES.add(name)
    module = sys.modules.get(name)
    folders = map(Path, getattr(module, "__path__", ()))
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    files = files or [Path(getattr(module, "__file__", None) or "")]
    return hashlib.sha256("".join(file_digest(file) for file in files if file.is_file()).encode()).hexdigest()


def code_version() -> list[str]:
    """Part of every stage's key, so that an upgrade never serves a result of the old code."""
    return [package_digest("leakgrid"), str(torch.__version__), np.__version__]


def fingerprint(value: Any) -> str:
    """A hash of an object and of the user's code that it can reach. One that cannot be read is never equal.

    >>> fingerprint(lambda x: x + 1) == fingerprint(lambda x: x + 2)
    False
    """
    digest = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=digest.update)).dump(value)
    except Exception:  # Pickling runs the object's own code, which may raise anything.
        return unique()
    return digest.hexdigest()


def unique() -> str:
    """For the key of work that must be done again on every run."""
    return uuid.uuid4().hex


class _Describer(pickle.Pickler):
    """Pickle names code, and so would miss an edit. These bytes are only ever hashed, never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if value is str or (parts := _parts(value)) is None:
            return NotImplemented
        return str, (), parts  # As state, which may refer back to the object.


def _parts(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return str(value.dtype), value.shape, value.detach().cpu().reshape(-1).view(torch.uint8).numpy()
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, ModuleType):
        return value.__name__, _library_version(value.__name__) or _members(value)
    if not isinstance(value, FunctionType | type):
        return None
    if isinstance(value, type):
        return value.__qualname__, _library_version(value.__module__) or (value.__bases__, _members(value))
    scope = value.__globals__
    version = _library_version(scope.get("__name__"))
    used = version or {name: scope[name] for name in _names(value.__code__) if name in scope}
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used


def _members(holder: Any) -> dict[str, Any]:
    """But for Python's own bookkeeping."""
    return {
        name: member
        for name, member in vars(holder).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }


def _names(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _library_version(module: str | None) -> str | None:
    """None for the user's own code, which no version number describes."""
    top = (module or "").partition(".")[0]
    if top in sys.stdlib_module_names or top in ("leakgrid", "torch", "numpy"):  # `code_version` has these.
        return f"{module} {sys.version}"
    if top == "__main__" or "-packages" not in (getattr(sys.modules.get(top), "__file__", None) or ""):
        KEYED_MODULES.add(module or "")
        return None
    return f"{module} {package_digest(top)}"
