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
    """Build a model that answers as this one does."""

    kind: DataKind
    classes: int
    public: Tensor
    """Inputs like the model's own, with no labels, in a random order and on the run's device."""
    may_alter: bool = True
    """False if the model can be asked about these very rows alone."""


class ExtractionAttack(Attack):
    """The game seeds torch's global generators before it calls `extract`."""

    game: ClassVar[str] = "extraction"
    headline: ClassVar[tuple[str, ...]] = ("queries",)

    queries: int = Field(gt=0, le=10**10, description="Rows sent to the model.")

    @property
    def knowledge(self) -> str:
        return "public rows"

    def made_up_rows(self, candidates: int) -> int:
        return self.queries

    @abstractmethod
    def extract(self, oracle: Oracle, challenge: ExtractionChallenge) -> Copies: ...
