"""The contract between the attribute game and its attacks."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.attack import Allowance, Attack
from leakgrid.core.oracle import Oracle


@dataclass(frozen=True)
class AttributeChallenge:
    """Say which value of the hidden column each person has. The attacker knows the rest of each row."""

    labels: Tensor
    """The people's true labels, in an order that says nothing."""
    prior: Tensor
    """Shaped (people, values): how likely each value is by imputation, which needs no model."""

    def trying(self, value: int) -> Tensor:
        """What to ask the oracle for the model's answer on every person, were that their value."""
        people = torch.arange(len(self.labels))
        return torch.stack([people, torch.full_like(people, value)], 1)


class AttributeAttack(Attack):
    game: ClassVar[str] = "attribute"
    headline: ClassVar[tuple[str, ...]] = ("column",)

    column: str | None = Field(None, description="The hidden input. Unset: each of the sensitive ones.")
    values: int = Field(20, ge=2, le=1000, description="The most values to try for each person.")
    rows: int = Field(10_000, ge=1, description="The most members to attack, and non-members.")

    @property
    def knowledge(self) -> str:
        return "the other columns and the label"

    def allowed(self, allowance: Allowance) -> Self:
        count = allowance.count_values(self.column) if self.column else self.values
        return self.model_copy(update={"values": min(self.values, count)})

    def made_up_rows(self, candidates: int) -> int:
        return min(candidates, 2 * self.rows) * self.values

    @abstractmethod
    def infer(self, oracle: Oracle, challenge: AttributeChallenge) -> Tensor:
        """The place of each person's value."""
