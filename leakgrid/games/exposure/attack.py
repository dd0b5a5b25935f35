"""What an attack in the exposure game is given, and what it hands in."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from leakgrid.core.attack import Attack
from leakgrid.language.canaries import Planted
from leakgrid.language.model import TextAccess
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat

Method = Literal["auto", "exact", "sampled", "skew-normal"]
GIVEN_QUERIES, SERVER_SAMPLES = 2000, 2**12


@dataclass(frozen=True)
class Guess:
    text: str
    queries: int
    """What the search had spent when it first reached the text."""


class ExposureAttack(Attack):
    """The settings tell the game which canaries to plant and how to rank them. The attack only guesses."""

    game: ClassVar[str] = "exposure"
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities",)

    format: str = Field(
        "The random number is {digits:6}",
        description="A canary's text. Holes: digits, hex, letters, capitals, alphanumerics.",
    )
    insertions: tuple[Annotated[int, Field(ge=1, le=10_000)], ...] = Field(
        (1, 4, 16), min_length=1, max_length=10, description="How many times canaries are inserted."
    )
    canaries: int = Field(3, ge=1, le=50, description="Canaries for each insertion count.")
    controls: int = Field(16, ge=1, le=500, description="Secrets of the same format that are never inserted.")
    method: Method = Field("auto", description="How ranks are found; auto chooses by the size of the space.")
    samples: int = Field(2**14, ge=100, le=2**18, description="Candidates drawn when ranks are estimated.")
    queries: int = Field(10_000, ge=1, le=200_000, description="Prefixes that extraction may advance.")

    @field_validator("format")
    @classmethod
    def _has_holes(cls, template: str) -> str:
        SecretFormat.parse(template)
        return template

    @field_validator("insertions", mode="before")
    @classmethod
    def _one_or_many(cls, counts: Any) -> Any:
        return (counts,) if isinstance(counts, int) else counts

    @property
    def form(self) -> SecretFormat:
        return SecretFormat.parse(self.format)

    @property
    def knowledge(self) -> str:
        return "the format"

    def for_canaries(self, planted: Planted, requests: int | None) -> Self:
        fitted = self.model_copy(update={"format": planted.format}).with_defaults(queries=GIVEN_QUERIES)
        if requests is None:
            return fitted
        spare = requests * 9 // 10 - len(planted.phrases) - len(planted.secrets) - len(planted.decoys) - 8
        return fitted.with_defaults(samples=min(max(spare, 100), SERVER_SAMPLES))

    @abstractmethod
    def run(self, oracle: LanguageOracle) -> dict[str, list[Guess]]:
        """For each way of searching, by name, its guesses from the likeliest down."""
