"""A plug-in in one file, named as FILE.py:Class."""

import os
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PydanticUndefinedAnnotation

from leakgrid.core.component import Component, is_built_in
from leakgrid.readers.code import user_code
from leakgrid.readers.snapshot import Snapshot, snapshot_of
from leakgrid.utils.errors import InputError, suggest

FILE_AND_CLASS = r".+?\.py(?::\s*\w*)?"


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
