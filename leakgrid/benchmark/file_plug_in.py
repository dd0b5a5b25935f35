"""A plug-in in one file, named as FILE.py:Class.

The file and the siblings that it imports are run from the bytes that were read and hashed. So an edit during
a run changes nothing, and a worker needs no copy of the files. Each folder's modules lie in a package of
their own, where they meet no namesake from another folder.
"""

import builtins
import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import PydanticUndefinedAnnotation

from leakgrid.core.component import Component, is_built_in
from leakgrid.readers.code import source_digests, user_code
from leakgrid.utils.errors import InputError, suggest
from leakgrid.utils.fingerprint import unique

PREFIX = "_plug_in_"
FILE_AND_CLASS = r".+?\.py(?::\s*\w*)?"


@dataclass(frozen=True)
class Snapshot:
    package: str
    path: Path
    sources: tuple[tuple[str, bytes], ...]
    """By each file's path from the folder."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()

    def module(self) -> ModuleType:
        """Run once in each process."""
        if _IMPORTER not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORTER)
        for file, _ in self.sources:
            _IMPORTER.files.setdefault(self._module_name(file), (self, file))
        return import_module(self._module_name(self.path.name))

    def _module_name(self, file: str) -> str:
        name = file.removesuffix(".py").removesuffix("/__init__")
        return f"{self.package}.{name.replace('.', '-').replace('/', '.')}"


_TAKEN: dict[Path, set[Snapshot]] = {}
"""By folder, those since its last edit."""


def snapshot_of(path: Path) -> Snapshot:
    """Files of one folder share their modules, as long as none is edited."""
    sources = {file: (path.parent / file).read_bytes() for file in source_digests(path)}
    earlier = _TAKEN.setdefault(path.parent, set())
    if any(_is_outdated(old, path, sources) for old in earlier):
        earlier.clear()
    package = next((old.package for old in earlier), PREFIX + unique())
    earlier.add(taken := Snapshot(package, path, tuple(sources.items())))
    return taken


def _is_outdated(old: Snapshot, path: Path, sources: dict[str, bytes]) -> bool:
    if old.path == path:
        return dict(old.sources) != sources
    return any(sources.get(file, source) != source for file, source in old.sources)


class _Importer(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.files: dict[str, tuple[Snapshot, str]] = {}
        """By the module's name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        is_package = any(other.startswith(f"{name}.") for other in self.files)
        return ModuleSpec(name, self, is_package=is_package) if is_package or name in self.files else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in self.files:  # A folder with no __init__.py.
            return
        snapshot, file = self.files[module.__name__]
        path, own_import = snapshot.path.parent / file, partial(self._import, snapshot.package)
        vars(module).update(
            __file__=str(path),
            __digest__=snapshot.digest,
            __builtins__=vars(builtins) | {"__import__": own_import},
        )
        exec(compile(dict(snapshot.sources)[file], path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        package: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        """The `import` statement of these modules, which finds their siblings even inside a function."""
        top = name.partition(".")[0]
        sibling = f"{package}.{top}"
        is_itself = (globals or {}).get("__name__") == f"{package}.{name}"  # It is named after a library.
        if level or is_itself or not self._is_sibling(sibling, top):
            return __import__(name, globals, locals, fromlist, level)
        found = __import__(f"{package}.{name}", fromlist=fromlist)
        return found if fromlist else sys.modules[sibling]

    def _is_sibling(self, module: str, top: str) -> bool:
        if top in sys.stdlib_module_names or top == "leakgrid" or not self.find_spec(module):
            return False
        # As in Python, a folder with no __init__.py gives way to an installed package.
        return module in self.files or not getattr(find_spec(top), "origin", None)


_IMPORTER = _Importer()


def load_class(named: str, folder: Path, bases: tuple[type, ...]) -> Any:
    """What the file holds under that name. A subclass of `bases` gets FILE.py:Class as its `name`."""
    file, _, class_name = (part.strip() for part in f"{named}{':' * named.endswith('.py')}".rpartition(":"))
    path = folder / os.path.expanduser(file)  # noqa: PTH111  (pathlib's raises on an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113  (pathlib's raises on a name that is too long)
        raise InputError(f"{named!r} names no file: there is none at {str(path.absolute())!r}")
    with user_code(f"running {file}"):
        snapshot = snapshot_of(path.resolve())
        names = vars(snapshot.module())
    if class_name not in names:
        own = [key for key, value in names.items() if _is_own(value, bases)]
        fault = f"has no class {class_name!r}" if class_name else f"needs a class, as in {file}:Class"
        raise InputError(f"{file} {fault}; {suggest(class_name, own or ['(none)'])}")
    if not (isinstance(found := names[class_name], type) and issubclass(found, bases)):
        return found
    if path.is_relative_to(folder.absolute()):
        file = str(path.relative_to(folder.absolute()))
    # In a label, " + " parts one defense from the next, so what comes before it must be nobody's name.
    name = f"{'./' * (' + ' in file)}{Path(file).as_posix()}:{class_name}"
    with user_code(f"defining {name}"):
        return _renamed(snapshot, class_name, name)


def _is_own(value: Any, bases: tuple[type, ...]) -> bool:
    return isinstance(value, type) and issubclass(value, bases) and not is_built_in(value)


@cache
def _renamed(snapshot: Snapshot, class_name: str, spec: str) -> type[Component]:
    """Its own `name` is not used, so it can pass neither for a built-in nor for another file's class."""
    own = getattr(snapshot.module(), class_name)

    class FromFile(own):  # type: ignore[valid-type, misc]
        __module__ = snapshot.module().__name__
        name: ClassVar[str] = spec

        def files(self) -> list[Path]:
            return [*super().files(), *(snapshot.path.parent / file for file, _ in snapshot.sources)]

        def as_given(self) -> dict[str, Any]:
            return super().as_given() | {"name": f"{snapshot.path}:{class_name}"}

        def identity(self) -> dict[str, Any]:
            return super().identity() | {"plug-in": snapshot.digest}

        def __reduce__(self) -> Any:
            """It takes its code along to a worker."""
            return _blank, (snapshot, class_name, spec), self.__getstate__()

    FromFile.__name__ = class_name
    try:
        FromFile.model_rebuild()
    except PydanticUndefinedAnnotation as error:
        raise InputError(f"a setting of {spec} has the type {error.name}, which is not defined") from error
    for quality in {"published", "capturable"} & vars(own).keys():  # These are not inherited.
        setattr(FromFile, quality, getattr(own, quality))
    # What a built-in attack has earned says nothing of a changed one.
    if is_built_in(next((kind for kind in own.__mro__ if "clears" in vars(kind)), FromFile)):
        FromFile.clears = property(lambda _: ())
    return FromFile


def _blank(snapshot: Snapshot, class_name: str, spec: str) -> Component:
    return object.__new__(_renamed(snapshot, class_name, spec))
