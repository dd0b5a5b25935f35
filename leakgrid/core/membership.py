"""The contract between the membership games and their attacks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from leakgrid.core.attack import Attack
from leakgrid.core.data import Rows
from leakgrid.core.oracle import Oracle, Predict


@dataclass(frozen=True)
class MembershipChallenge:
    """Say which of the candidates the model was trained on."""

    candidates: Rows
    population: Rows | None = None
    """Rows of the same kind that no model was trained on."""
    references: Sequence[Predict] = ()
    """The attacker's own models, with the target's recipe and defenses. Querying them is free."""
    included: Tensor | None = None
    """Booleans shaped (references, candidates): which candidates each reference was trained on."""


class MembershipAttack(Attack):
    """The game seeds torch's global generators before it calls `score`."""

    game: ClassVar[str] = "membership"

    @property
    def reference_count(self) -> int:
        """How many reference models the runner must train."""
        return 0

    @property
    def knowledge(self) -> str:
        return f"{self.reference_count} reference models" if self.reference_count else "none"

    def budget(self, candidates: int, population: int) -> int:
        """The most rows that it sends to the target."""
        return candidates

    @abstractmethod
    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        """One score per candidate; higher means member."""
