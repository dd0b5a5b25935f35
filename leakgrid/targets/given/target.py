"""What the user says about a given model: in a grid's table, or as the arguments of an audit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, model_validator
from pydantic.fields import FieldInfo

from leakgrid.core.notice import Notice
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.core.target import BaseTarget
from leakgrid.language.checkpoint import Checkpoint
from leakgrid.models.adapters.http import public_name
from leakgrid.models.loading import is_url, name_of
from leakgrid.models.options import Options
from leakgrid.utils.errors import InputError

SIDES = ("members", "non_members")
FILES_OR_OBJECTS = ("source", *SIDES, "train")
LISTS = (*SIDES, "label", "classes", "columns", "image_size", "groups", "sensitive", "patterns")
HUB_NAME = r"(\w[\w.-]*/)?\w[\w.-]*"
FILE_ENDING = r"\.[a-z]{2,11}\d?$"


@dataclass(frozen=True, eq=False, repr=False)
class PathOrObject:
    """A path, a URL or a user's object. Arrays and models are equal only if they are the same."""

    value: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PathOrObject) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> Any:
        if isinstance(self.value, dict):
            return repr(self.value)
        return self.value if isinstance(self.value, str | PathLike | Checkpoint) else id(self.value)


def _excluded(description: str) -> Any:
    return Field(PathOrObject(), exclude=True, description=description)


class Given(BaseTarget):
    """A model that is trained already. It takes the arguments and options of `leakgrid audit`."""

    name: ClassVar[str] = "given"

    source: PathOrObject = _excluded(
        "A file of predictions or ONNX, a Hugging Face folder or name, a URL or "
        "FILE.py:FUNCTION; in Python, any model."
    )
    members: PathOrObject = _excluded("All the rows that it was trained on.")
    non_members: PathOrObject = _excluded("Like rows that it was not trained on.")
    train: PathOrObject = _excluded("FILE.py:FUNCTION, which trains a like model on (inputs, labels).")
    title: str | None = Field(None, description="Its name on the boards.")
    tried: PathOrObject = _excluded(
        "A table of the estimator's settings, or of train's. Each combination is trained."
    )
    options: Options = Options()
    language: bool = False
    sweep: str | None = None
    """The name that all the combinations share."""
    confirms: bool = False
    """Its members and non-members are dealt afresh."""

    @classmethod
    def grid_keys(cls) -> dict[str, FieldInfo]:
        keys = {key: key for key in FILES_OR_OBJECTS} | {"name": "title", "settings": "tried"}
        return {key: cls.model_fields[field] for key, field in keys.items()} | Options.model_fields

    @classmethod
    def sweeps(cls, key: str) -> bool:
        return key not in LISTS

    @model_validator(mode="before")
    @classmethod
    def _from_flat_keys(cls, given: Mapping[str, Any], info: ValidationInfo) -> dict[str, Any]:
        given, folder = dict(given), (info.context or {}).get("folder", Path())
        source, hints = given.get("source"), [given.get(key) for key in ("base", "text", "canaries")]
        hinted = any(hints) or (are_texts(given.get("members")) and not given.get("label"))
        language = is_language(source, folder, hinted)
        keys = [key for key in FILES_OR_OBJECTS if key in given]
        fields = {key: PathOrObject(_located(given.pop(key), folder)) for key in keys}
        if language and not is_url(source):
            place = folder_or_name(source or "", folder)
            fields["source"] = PathOrObject((classifier := _classifier_at(place)) or place)
            language = classifier is None
        for key, locate in (("base", folder_or_name), ("canaries", _located)):
            if given.get(key) and isinstance(given[key], str | PathLike):
                given[key] = locate(given[key], folder)
        if (settings := given.pop("settings", None)) is not None:
            fields["tried"] = PathOrObject(dict(settings))
        if "source" not in fields and not {"tried", "train"} <= fields.keys():
            raise ValueError("source: the model must be given, or else `train` and its `settings`")
        title = given.pop("name", None)
        return fields | {"language": language, "title": title, "options": Options.of(**given)}

    @property
    def finished(self) -> bool:
        return True

    @property
    def is_language_model(self) -> bool:
        return self.language

    @property
    def label(self) -> str:
        return self.title or name_of(self.train.value if self.source.value is None else self.source.value)

    def sides(self) -> tuple[Any, Any]:
        if self.members.value is None or self.non_members.value is None:
            raise InputError(
                "give --members, the rows that trained the model, and --non-members, like rows that did not"
            )
        return self.members.value, self.non_members.value

    def on_a_fresh_split(self) -> "Given":
        return self.model_copy(update={"confirms": True, "title": f"{self.label} on a fresh split"})

    def seed_for(self, seed: int, role: str) -> int:
        """The same for every given model, so that they are compared on the same draws."""
        return seed

    def files(self) -> list[Path]:
        values = [*(getattr(self, key).value for key in FILES_OR_OBJECTS), self.options.canaries]
        values = [value.place if isinstance(value, Checkpoint) else value for value in values]
        paths = [value for value in values if isinstance(value, Path) and value.name]
        return [path.with_name(path.name.partition(":")[0]) for path in paths]


def why_not_trained_with(defense: str, for_a_control: str) -> Notice | None:
    """No training defense applies to a given model. `for_a_control` says what serves in its place."""
    if defense == CONTROL:
        return Notice("trained already", f"a given model has no untrained twin; {for_a_control}")
    wording = "{training} trains the model, and this one is trained already"
    return None if defense == UNDEFENDED else Notice("trained already", wording, training=defense)


def _classifier_at(place: Path | str) -> Checkpoint | None:
    checkpoint = Checkpoint.settled(place)
    return None if checkpoint.task() == "CausalLM" else checkpoint


def _located(value: Any, folder: Path) -> Any:
    is_path = isinstance(value, PathLike) or (isinstance(value, str) and not is_url(value))
    return folder / Path(value).expanduser() if is_path else value


def folder_or_name(place: str | PathLike, folder: Path) -> Path | str:
    """What is not there, and is spelt like a name on the Hub, is taken for one."""
    path = folder / Path(place).expanduser()
    named = isinstance(place, str) and re.fullmatch(HUB_NAME, place) and not re.search(FILE_ENDING, place)
    return str(place) if named and not path.exists() else path


def are_texts(rows: Any) -> bool:
    if isinstance(rows, str | PathLike):
        return Path(rows).suffix.lower() in (".jsonl", ".ndjson", ".json", ".txt")
    return isinstance(rows, list | tuple) and bool(rows) and isinstance(rows[0], str | dict)


def is_language(source: Any, folder: Path, hinted: bool) -> bool:
    """`hinted`: the other arguments suit only a language model."""
    if is_url(source):
        path = urlsplit(public_name(source)).path
        return path.endswith("/completions") or (hinted and not re.search(r"/v2/models/|:predict$", path))
    if not isinstance(source, str | PathLike):
        if hinted and hasattr(source, "save_pretrained") and hasattr(source, "generate"):
            raise InputError("a language model is read from its folder; call save_pretrained, and give that")
        return False
    if isinstance(place := folder_or_name(source, folder), str):
        return hinted or ("/" in place and not (folder / place).parent.exists())
    if place.is_dir():
        return hinted or any(place.glob("*config.json"))
    return hinted and not place.exists() and not place.suffix
