"""The base of every target, data source, defense and attack."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


def _beside_the_grid(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path())
    if not str(path).isprintable():
        raise ValueError(f"{str(path)!r} holds a control character; write backslashes in 'single quotes'")
    found = (folder / os.path.expanduser(path)).resolve()  # noqa: PTH111  (pathlib's raises on an unknown user)
    if not found.exists():
        raise ValueError(f"{found} does not exist")
    return found


UserPath = Annotated[Path, AfterValidator(_beside_the_grid)]
"""A setting that names a file or folder, relative to the grid file."""


def content_digest(path: Path) -> str:
    """A hash of a file's bytes, or of all the files in a folder."""
    if path.is_dir():
        listing = [(child.name, content_digest(child)) for child in sorted(path.iterdir())]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Component(BaseModel):
    """Frozen settings. The fields are at once the validation, the documentation and the cache key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it whenever the same settings would give another result, so that stored stages rerun."""
    headline: ClassVar[tuple[str, ...]] = ()
    """Settings that the label shows even at their defaults."""

    @property
    def label(self) -> str:
        """The name, then the settings that tell this component from the default one."""
        fields = type(self).model_fields
        shown = [
            f"{key}={_show(value)}"
            for key, value in self
            if value is not None
            and not fields[key].exclude
            and (key in self.headline or value != fields[key].default)
        ]
        return f"{self.name}({', '.join(shown)})" if shown else self.name

    def settings(self) -> dict[str, Any]:
        """The settings as JSON, for records."""
        return {"name": self.name, "version": self.version, **self.model_dump(mode="json")}

    def identity(self) -> dict[str, Any]:
        """All that decides this component's results: a path counts by its content, not its place."""
        settings = self.settings()
        return settings | {k: content_digest(v) for k, v in self if isinstance(v, Path) and k in settings}


def _show(value: Any) -> str:
    if isinstance(value, Component):
        return value.label
    if isinstance(value, Path):
        return value.name
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
