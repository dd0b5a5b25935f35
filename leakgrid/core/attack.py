"""What every attack declares. Each game adds the challenge that its attacks receive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from leakgrid.core.component import Component
from leakgrid.core.data import CLASSIFIED, DataKind
from leakgrid.core.recipe import Recipe
from leakgrid.language.canaries import Planted
from leakgrid.language.model import TextAccess

Access = Literal["labels", "scores", "white-box"]


@dataclass(frozen=True)
class Allowance:
    """What the user allows the attacks on a given model."""

    references: int
    inversion_queries: int | None
    spare_queries_per_row: float
    """For altered copies of the rows. Zero unless they are images, and asking costs nothing but time."""
    count_values: Callable[[str], int]
    """How many different values the input of that name has."""


class Attack(Component):
    game: ClassVar[str]
    access: ClassVar[Access] = "scores"
    """Its oracle gives this much, and no more."""
    generic_references: ClassVar[bool] = False
    """Its reference models are small networks, and need no recipe."""
    any_task: ClassVar[bool] = False
    """It also attacks regressors and multi-label classifiers."""
    reads: ClassVar[tuple[DataKind, ...]] = (*CLASSIFIED, "text")
    text_access: ClassVar[tuple[TextAccess, ...]] = ()
    """What it cannot do without, on a language model."""

    @property
    def knowledge(self) -> str:
        """What the attacker is assumed to have besides the oracle. Boards show it."""
        return "none"

    @property
    def clears(self) -> tuple[str, ...]:
        """The metrics on which it is strong enough for a low figure to let a model pass."""
        return ()

    @property
    def reference_count(self) -> int:
        """How many reference models the runner must train."""
        return 0

    @property
    def makes_up_rows(self) -> bool:
        """False if it asks about the challenge's rows alone and never reads them, so tokens may stand in."""
        return True

    def made_up_rows(self, candidates: int) -> int:
        """The most rows that it sends beyond that many candidates."""
        return 0

    def allowed(self, allowance: Allowance) -> Self:
        """With the settings that the user left open filled in for a given model."""
        return self

    def against(self, recipe: Recipe) -> Self:
        """With the settings that the user left open filled in for a model that is trained so."""
        return self

    def for_canaries(self, planted: Planted, requests: int | None) -> Self:
        """Fitted to what a user planted. A server may be sent so many requests."""
        return self

    def with_defaults(self, **settings: object) -> Self:
        return self.model_copy(update={k: v for k, v in settings.items() if k not in self.model_fields_set})
