"""The options of an audit, in one small group for each part that reads them."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from leakgrid.models.outputs.answers import Kind
from leakgrid.readers.names import as_text
from leakgrid.utils.errors import InputError, suggest


def _names(given: Any) -> Any:
    names = tuple(map(as_text, _parts(given, ",")))
    if len(set(names)) < max(len(names), 2) or not all(names):
        raise ValueError("give two or more different names, with commas between them")
    return names


def _columns(given: Any) -> Any:
    return tuple(dict.fromkeys(map(as_text, [given] if isinstance(given, str | int) else given)))


def _patterns(given: Any) -> Any:
    try:
        return tuple(re.compile(each).pattern for each in ([given] if isinstance(given, str) else given))
    except (re.error, TypeError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None


def _sides(given: Any) -> Any:
    sides = _parts(given.lower() if isinstance(given, str) else given, "x")
    return sides * 2 if len(sides) == 1 else sides


def _parts(given: Any, separator: str) -> list[Any]:
    if isinstance(given, str):
        return given.split(separator)
    return list(given) if isinstance(given, Iterable) else [given]


def _count(given: Any) -> Any:
    return given.replace(",", "") if isinstance(given, str) else given


LOWER_CASE = BeforeValidator(lambda given: str(given).lower())
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Columns = Annotated[tuple[str, ...], BeforeValidator(_columns)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(_patterns)]
Side = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, BeforeValidator(_count)]


class BaseOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def refuse(self, names: Iterable[str], because: str) -> None:
        """Raise if any of these options was given: one that cannot take effect is not dropped in silence."""
        if unused := [flag(name) for name in names if name in self.model_fields_set]:
            raise InputError(f"{', '.join(unused)} cannot be used here: {because}")

    def refuse_all_but(self, names: Collection[str], because: str) -> None:
        self.refuse([name for name in type(self).model_fields if name not in names], because)


class PredictionOptions(BaseOptions):
    """What the labels and the answers mean. A table of predictions takes these alone."""

    label: str | tuple[str, ...] | None = Field(
        None, description="The column that holds the true class or value, or several. Unset: label."
    )
    outputs: Annotated[Kind, LOWER_CASE] | None = Field(None, description="What the model gives.")
    classes: Names | None = Field(None, description="The class of each score. Unset: sorted.")
    person: Annotated[str, BeforeValidator(as_text)] | None = Field(
        None, min_length=1, description="The column that says whose each row is, if a person has several."
    )
    groups: Columns = Field((), description="Columns whose groups get figures of their own.")
    release: Annotated[Literal["model", "answers"], LOWER_CASE] | None = Field(
        None, description="What others will get. Unset: the model, unless it is a server."
    )
    seed: int | None = Field(None, ge=0, description="Takes the place of the grid's seeds.")


class ModelOptions(PredictionOptions):
    """How a classifier or a regressor is given its rows."""

    columns: Names | None = Field(None, description="The header, for tables that have none.")
    output_name: str | None = Field(None, description="Which of several outputs holds the scores.")
    image_size: Annotated[tuple[Side, Side], BeforeValidator(_sides)] | None = Field(
        None, description="Resize image files."
    )
    pixels: str | None = Field(None, description="The pixels that it takes: 0..1, -1..1, 0..255 or imagenet.")
    batch_size: int | None = Field(None, ge=1, description="Rows per request.")
    budget: Count | None = Field(None, ge=2, description="The most rows to send, retries included.")
    inversion_queries: Count | None = Field(
        None, ge=0, le=10**10, description="For attacks that do not set their own."
    )
    sensitive: Columns = Field((), description="Inputs that an attacker tries to infer.")


class ReferenceOptions(BaseOptions):
    """How reference models are trained."""

    references: int = Field(
        16, ge=0, le=256, multiple_of=2, description="For attacks that do not set their own."
    )
    trained_on: Count | None = Field(
        None, ge=1, description="Its training rows, if the members are a sample."
    )


class ServerOptions(BaseOptions):
    """How a server is asked."""

    timeout: float = Field(30.0, gt=0, le=86_400, description="Seconds that a server may take.")
    retries: int = Field(4, ge=0, le=100, description="Further tries of a failed request.")
    concurrency: int = Field(4, ge=1, le=256, description="Requests that a server is sent at a time.")
    served_model: str | None = Field(None, description="Which of a server's language models to ask.")


class LanguageOptions(BaseOptions):
    """How a language model and its texts are read."""

    base: Path | str | None = Field(None, description="The Hugging Face model that it was fine-tuned from.")
    text: str | None = Field(None, description="The column that holds the texts. Unset: text.")
    canaries: Path | None = Field(None, description="The canaries.json that `leakgrid plant` wrote.")
    window: int | None = Field(None, ge=8, description="Tokens read at once. Unset: all it can, up to 2,048.")
    score_prompts: bool = Field(False, description="Lead with whole texts. Every part is scored anyway.")
    patterns: Patterns = Field((), exclude=True, description="Regular expressions for more personal data.")
    show_personal: bool = Field(False, description="Show personal data in the report unmasked.")


class Options(LanguageOptions, ServerOptions, ReferenceOptions, ModelOptions):
    """All of them side by side, as the command line, `audit()` and a grid take them."""

    @classmethod
    def of(cls, **given: Any) -> "Options":
        if unknown := [name for name in given if name not in cls.model_fields]:
            nearest = suggest(unknown[0], [*cls.model_fields, "train"])
            raise InputError(f"an audit has no option {unknown[0]!r}; {nearest}")
        try:
            return cls(**{name: value for name, value in given.items() if not _is_unset(value)})
        except ValidationError as error:
            faults = {str(f["loc"][0]): f["msg"].removeprefix("Value error, ") for f in error.errors()}
            lines = (f"{flag(name)} cannot be {given[name]!r}: {why}" for name, why in faults.items())
            raise InputError("\n".join(lines)) from None


def _is_unset(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, list | tuple) and not value)


def flag(name: str) -> str:
    return f"--{name[:-1]}" if name in ("groups", "patterns") else f"--{name.replace('_', '-')}"
