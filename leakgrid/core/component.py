"""The base of every target, data source, defense and attack."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from leakgrid.utils.fingerprint import content_digest, package_digest

PLUG_IN = "plug-in"
"""Among the recorded settings of a component that is not built in: where it came from."""


def beside_the_grid(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path())
    if not str(path).isprintable():
        raise ValueError(f"{str(path)!r} holds a control character; write backslashes in 'single quotes'")
    found = (folder / os.path.expanduser(path)).resolve()  # noqa: PTH111  (pathlib's raises on an unknown user)
    if not found.exists():
        raise ValueError(f"{found} does not exist")
    return found


UserPath = Annotated[Path, AfterValidator(beside_the_grid)]
"""A setting that names a file or folder, relative to the grid file."""


class Component(BaseModel):
    """Frozen settings. The fields are at once the validation, the documentation and the cache key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Stored stages rerun when the code changes. Raise it when something that the code reads does."""
    headline: ClassVar[tuple[str, ...]] = ()
    """Settings that the label shows even at their defaults."""

    @classmethod
    def grid_keys(cls) -> dict[str, FieldInfo]:
        """What a grid may set."""
        return cls.model_fields

    @classmethod
    def sweeps(cls, key: str) -> bool:
        """Whether a list for that key is a list of settings to try."""
        return True

    def files(self) -> list[Path]:
        """The user's files that it reads."""
        nested = [path for _, value in self if isinstance(value, Component) for path in value.files()]
        return [*(value for _, value in self if isinstance(value, Path)), *nested]

    @property
    def label(self) -> str:
        """The name, then the settings that tell this component from the default one."""
        fields = type(self).model_fields
        telling = [(k, v) for k, v in self if k in self.headline or v != fields[k].default]
        shown = [f"{k}={_show(v)}" for k, v in telling if v is not None and not fields[k].exclude]
        return f"{self.name}({', '.join(shown)})" if shown else self.name

    def settings(self) -> dict[str, Any]:
        """The settings as JSON, for records."""
        settings = {"name": self.name, "version": self.version, **self.model_dump(mode="json")}
        if is_built_in(type(self)):
            return settings
        return settings | {PLUG_IN: "a file" if self._file_digest() else self._package()}

    def as_given(self) -> dict[str, Any]:
        """The table of a grid that makes it again, from any working folder. It has no secret settings."""
        shown = {key for key in self.model_fields_set if type(self).model_fields[key].repr}
        given = {key: value for key, value in self if key in shown and value is not None}
        return {"name": self.name} | {
            key: value.as_given() if isinstance(value, Component) else to_jsonable_python(value, fallback=str)
            for key, value in given.items()
        }

    def identity(self) -> dict[str, Any]:
        """All that decides this component's results: a path counts by its content, not its place."""
        settings = self.settings()
        if not is_built_in(type(self)):
            settings[PLUG_IN] = self._file_digest() or package_digest(self._package())
        return settings | {k: content_digest(v) for k, v in self if isinstance(v, Path) and k in settings}

    def _package(self) -> str:
        return type(self).__module__.partition(".")[0]

    def _file_digest(self) -> str | None:
        """Of the snapshot that its module was run from, if it is a plug-in in one file."""
        return getattr(sys.modules.get(type(self).__module__), "__digest__", None)


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "leakgrid"


def _show(value: Any) -> str:
    if isinstance(value, Component):
        return value.label
    if isinstance(value, Path):
        return value.name
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
