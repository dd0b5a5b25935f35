"""The settings of an audit, checked before any work."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from leakgrid.core.errors import InputError, suggest
from leakgrid.models.outputs import Kind
from leakgrid.readers.names import as_text


def _names(given: Any) -> Any:
    names = tuple(map(as_text, _parts(given, ",")))
    if len(set(names)) < max(len(names), 2) or not all(names):
        raise ValueError("give two or more different names, with commas between them")
    return names


def _sides(given: Any) -> Any:
    sides = _parts(given.lower() if isinstance(given, str) else given, "x")
    return sides * 2 if len(sides) == 1 else sides


def _parts(given: Any, separator: str) -> list[Any]:
    if isinstance(given, str):
        return given.split(separator)
    return list(given) if isinstance(given, Iterable) else [given]


def _count(given: Any) -> Any:
    return given.replace(",", "") if isinstance(given, str) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Side = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, BeforeValidator(_count)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    label: str | None = None
    outputs: Annotated[Kind, BeforeValidator(lambda kind: str(kind).lower())] | None = None
    classes: Names | None = None
    columns: Names | None = None
    output_name: str | None = None
    image_size: Annotated[tuple[Side, Side], BeforeValidator(_sides)] | None = None
    pixels: str | None = None
    train: Callable[..., Any] | str | Path | None = None
    references: int = Field(16, ge=0, le=256, multiple_of=2)
    inversion_queries: Count | None = Field(None, ge=0, le=10**10)
    budget: Count | None = Field(None, ge=2)
    batch_size: int | None = Field(None, ge=1)
    timeout: float = Field(30.0, gt=0, le=86_400)
    retries: int = Field(4, ge=0, le=100)
    seed: int = Field(0, ge=0)

    @classmethod
    def of(cls, **given: Any) -> "Options":
        if unknown := [name for name in given if name not in cls.model_fields]:
            raise InputError(
                f"an audit has no option {unknown[0]!r}; {suggest(unknown[0], cls.model_fields)}"
            )
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            faults = {
                str(fault["loc"][0]): fault["msg"].removeprefix("Value error, ") for fault in error.errors()
            }
            lines = (f"{flag(name)} cannot be {given[name]!r}: {why}" for name, why in faults.items())
            raise InputError("\n".join(lines)) from None

    def refuse(self, names: tuple[str, ...], because: str) -> None:
        """A setting that cannot take effect must not be dropped in silence."""
        if idle := [flag(name) for name in names if name in self.model_fields_set]:
            raise InputError(f"{', '.join(idle)} cannot be used here: {because}")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
