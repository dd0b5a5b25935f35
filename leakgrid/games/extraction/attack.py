"""The contract between the extraction game and its attacks."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from leakgrid.core.attack import Attack
from leakgrid.core.data import DataKind
from leakgrid.core.model import Predict
from leakgrid.core.oracle import Oracle

Copies = Mapping[int, Predict]
"""Copies of the model, from rows to scores, by the number of queries spent on each. The last is final."""


@dataclass(frozen=True)
class ExtractionChallenge:
    """Build a model that answers as this one does.

    Attributes:
        kind: The kind of data.
        classes: The number of scores in an answer.
        public: Inputs like the model's own, with no labels, in a random order and on the run's device.
        may_alter: False if the model can be asked about these very rows alone.
    """

    kind: DataKind
    classes: int
    public: Tensor
    may_alter: bool = True


class ExtractionAttack(Attack):
    """An attack that copies the model. The game seeds torch's global generators first.

    Attributes:
        queries: Rows sent to the model.
        access: "scores", or "labels" for one-hot answers alone.
        clears: The metrics on which a low figure from it may let a model pass. By default, none.
        any_task: It also attacks regressors and multi-label classifiers.
    """

    game: ClassVar[str] = "extraction"
    headline: ClassVar[tuple[str, ...]] = ("queries",)

    queries: int = Field(gt=0, le=10**10, description="Rows sent to the model.")

    @property
    def knowledge(self) -> str:
        return "public rows"

    def made_up_rows(self, candidates: int) -> int:
        return self.queries

    @abstractmethod
    def extract(self, oracle: Oracle, challenge: ExtractionChallenge) -> Copies:
        """Copy the model, with at most `queries` queries.

        Args:
            oracle: The only way to the model. Going past its budget fails the cell.
            challenge: The attacker's own inputs.

        Returns:
            Functions from rows to scores, by the number of queries spent on each. The last is final.
        """
