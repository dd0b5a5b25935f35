"""A function from a user's Python file."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from leakgrid.core.errors import InputError, suggest
from leakgrid.core.fingerprint import content_digest

OWN = "_own_"
KEPT = ("__main__", "leakgrid")
"""Modules that are never imported afresh, wherever they lie."""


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
    names = vars(_module(path, tuple(source_digests(path).items())))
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
            modules = (
                [node.module or ""] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            )
            for top in (module.partition(".")[0] for module in modules if not getattr(node, "level", 0)):
                yield from (*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py"))


@lru_cache(maxsize=16)
def _module(path: Path, digests: tuple[tuple[str, str], ...]) -> ModuleType:
    # An import from before an edit would run old code under the new digest.
    files = {str(path.parent / name) for name, _ in digests}
    for name, imported in list(sys.modules.items()):
        if getattr(imported, "__dict__", {}).get("__file__") in files and name.partition(".")[0] not in KEPT:
            del sys.modules[name]
    module = ModuleType(OWN + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with user_code(f"running {path.name}"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
