"""A function from a user's Python file."""

import ast
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from leakgrid.utils.errors import InputError, suggest
from leakgrid.utils.fingerprint import content_digest
from leakgrid.utils.keyed_files import stamp

OWN = "_own_"
KEPT = ("__main__", "leakgrid")
"""Modules that are never imported afresh, wherever they lie."""

_LOADED: dict[Path, tuple[Any, ModuleType]] = {}
_FOLDERS: set[Path] = set()
"""Those that were added to the import path."""


@contextmanager
def user_code(what: str, advice: str = "") -> Iterator[None]:
    """Whatever the user's code raises becomes one message, and cannot set the run's exit status."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} failed: {type(error).__name__}: {error}{advice}") from error


def load_function(path: Path, name: str) -> Callable[..., Any]:
    names = vars(_module(path))
    if not callable(names.get(name)):
        functions = [key for key, value in names.items() if callable(value)]
        raise InputError(f"{path.name} has no function {name!r}; {suggest(name, functions or ['(none)'])}")
    return names[name]


def own_modules() -> list[ModuleType]:
    """The users' files that have been run."""
    return [module for name, module in list(sys.modules.items()) if name.startswith(OWN)]


def source_digests(path: Path) -> dict[str, str]:
    """Of the file, and of the files in its folder that it imports, directly or not."""
    waiting, digests = [path], {}
    while waiting:
        file = waiting.pop()
        if (name := file.relative_to(path.parent).as_posix()) not in digests:
            with user_code(f"reading {name}"):
                digests[name] = content_digest(file)
                waiting += _imported(file, path.parent)
    return dict(sorted(digests.items()))


def _imported(file: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes(), file.name)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [getattr(node, "module", None) or alias.name for alias in node.names]
            # Within a package, a relative import stays in the package, all of which is taken anyway.
            if not getattr(node, "level", 0) or file.parent == folder:
                for top in {module.partition(".")[0] for module in modules} - {*KEPT, "*"}:
                    yield from (*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py"))


def _module(path: Path) -> ModuleType:
    """Run again after any write to its files, so that no import from before an edit is left."""
    files = {path.parent / name: digest for name, digest in source_digests(path).items()}
    state = [(file, digest, stamp(file)) for file, digest in files.items()]
    if path in _LOADED and _LOADED[path][0] == state:
        return _LOADED[path][1]
    _LOADED.pop(path, None)
    _forget_imports(path.parent, files)
    module = ModuleType(OWN + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with user_code(f"running {path.name}"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    _LOADED[path] = state, module
    return module


def _forget_imports(folder: Path, files: Collection[Path]) -> None:
    """Make these files' names mean them, and neither an older version nor a namesake beside another model."""
    names = {file.relative_to(folder).parts[0].removesuffix(".py") for file in files} - set(KEPT)
    for name, imported in list(sys.modules.items()):
        if name.partition(".")[0] in names and (file := getattr(imported, "__dict__", {}).get("__file__")):
            if Path(file) in files:
                del sys.modules[name]
            elif _FOLDERS and Path(file).parents[name.count(".") + file.endswith("__init__.py")] in _FOLDERS:
                del sys.modules[name]
                _LOADED.clear()
    for file in files:  # Python trusts its bytecode after an edit of the same size within a second.
        with suppress(OSError):
            Path(cache_from_source(str(file))).unlink()
    if str(folder) not in sys.path or folder in _FOLDERS:
        _FOLDERS.add(folder)
        ours = [entry for entry in sys.path if Path(entry) in _FOLDERS - {folder}]
        sys.path[:] = [*(entry for entry in sys.path if Path(entry) not in _FOLDERS), str(folder), *ours]
    invalidate_caches()
