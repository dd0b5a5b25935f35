"""The contract between the membership games and their attacks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field
from torch import Tensor

from leakgrid.core.attack import Attack
from leakgrid.core.data import DataKind, Rows
from leakgrid.core.model import Predict
from leakgrid.core.oracle import Oracle

ROWS_FOR_MEANS = 200


@dataclass(frozen=True)
class MembershipChallenge:
    """Say which of the candidates the model was trained on.

    Attributes:
        candidates: The rows to judge, in an order that says nothing.
        population: Rows of the same kind that no model was trained on.
        references: The attacker's own models, with the target's recipe and defenses. Querying them is free.
        included: Booleans shaped (references, candidates): which candidates each reference was trained on.
        known: With `folds`: 1 for a member, -1 for a non-member, and 0 where it is graded.
        features: With `reads_features`: the candidates as flat numbers, also where the model takes words.
        masked: A defense makes the scores up, and only the classes' order is true.
        texts: The candidates' inputs are handles, for `LanguageOracle.score_candidates`.
    """

    candidates: Rows
    population: Rows | None = None
    references: Sequence[Predict] = ()
    included: Tensor | None = None
    known: Tensor | None = None
    features: Tensor | None = None
    masked: bool = False
    texts: bool = False

    @property
    def typical(self) -> Rows | None:
        """Where class means should come from, if not from the candidates, which may be canaries."""
        enough = min(len(self.candidates), ROWS_FOR_MEANS)
        return self.population if len(self.population or ()) >= enough else None


class MembershipAttack(Attack):
    """An attack that tells training rows from others. The game seeds torch's global generators first.

    Attributes:
        reads: The kinds of data that it attacks.
        folds: With more, it is run for each fold of the candidates, and told the membership of the others.
        reads_features: The challenge then holds `features`.
        worst_case: Add canaries to the training rows, and score them apart.
        access: "scores", or "labels" for one-hot answers alone.
        clears: The metrics on which a low figure from it may let a model pass. By default, none.
        any_task: It also attacks regressors and multi-label classifiers.
        reference_count: How many reference models the challenge holds. By default, none.
    """

    game: ClassVar[str] = "membership"
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")
    folds: ClassVar[int] = 1
    reads_features: ClassVar[bool] = False

    worst_case: bool = Field(False, description="Add canaries to the training rows, and score them apart.")

    @property
    def knowledge(self) -> str:
        return f"{self.reference_count} reference models" if self.reference_count else "none"

    def budget(self, candidates: int, population: int) -> int:
        """The most rows that it sends to the target, given so many `candidates` and rows of `population`."""
        return candidates

    def made_up_rows(self, candidates: int) -> int:
        return max(0, self.budget(candidates, 0) - candidates)

    def unaltered(self) -> Self:
        """The same attack on the candidates' own answers alone, which is cheap to repeat."""
        return self

    @abstractmethod
    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        """Judge the candidates, with at most `budget` queries.

        Args:
            oracle: The only way to the model. Going past its budget fails the cell.
            challenge: The candidates, and any reference models.

        Returns:
            One score for each candidate. Higher means member.
        """
