"""What the user says about a given model: in a grid's table, or as the arguments of an audit."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, ValidationInfo, model_validator
from pydantic.fields import FieldInfo

from leakgrid.core.target import BaseTarget
from leakgrid.models.loading import is_url, name_of
from leakgrid.models.options import Options

FILES_OR_OBJECTS = ("source", "members", "non_members", "train")


@dataclass(frozen=True, eq=False, repr=False)
class Held:
    """A path, a URL or a user's object. Arrays and models are equal only if they are the same."""

    value: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> Any:
        return self.value if isinstance(self.value, str | PathLike) else id(self.value)


def _held(description: str, default: Any = Held()) -> Any:
    return Field(default, exclude=True, description=description)


class Given(BaseTarget):
    """A model that is trained already. It takes the arguments and options of `leakgrid audit`."""

    name: ClassVar[str] = "given"

    source: Held = _held(
        "A predictions file, an ONNX file, a URL or FILE.py:FUNCTION; in Python, any model.", ...
    )
    members: Held = _held("All the rows that it was trained on.")
    non_members: Held = _held("Like rows that it was not trained on.")
    train: Held = _held("FILE.py:FUNCTION, which trains a like model on (inputs, labels).")
    title: str | None = Field(None, description="Its name on the boards.")
    options: Options = Options()

    @classmethod
    def grid_keys(cls) -> dict[str, FieldInfo]:
        own = {"name" if key == "title" else key: field for key, field in cls.model_fields.items()}
        return {key: field for key, field in own.items() if key != "options"} | Options.model_fields

    @classmethod
    def sweeps(cls, key: str) -> bool:
        return key not in ("members", "non_members", "classes", "columns", "image_size")

    @model_validator(mode="before")
    @classmethod
    def _from_flat_keys(cls, given: Mapping[str, Any], info: ValidationInfo) -> dict[str, Any]:
        given, folder = dict(given), (info.context or {}).get("folder", Path())
        held = {key: Held(_located(given.pop(key), folder)) for key in FILES_OR_OBJECTS if key in given}
        return held | {"title": given.pop("name", None), "options": Options.of(**given)}

    @property
    def finished(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return self.title or name_of(self.source.value)

    def seed_for(self, seed: int, role: str) -> int:
        """The same for every given model, so that they are compared on the same draws."""
        return seed

    def files(self) -> list[Path]:
        values = (getattr(self, key).value for key in FILES_OR_OBJECTS)
        return [
            path.with_name(path.name.partition(":")[0])
            for path in values
            if isinstance(path, Path) and path.name
        ]


def _located(value: Any, folder: Path) -> Any:
    is_path = isinstance(value, PathLike) or (isinstance(value, str) and not is_url(value))
    return folder / Path(value).expanduser() if is_path else value
