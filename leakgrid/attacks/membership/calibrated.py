"""What the attacks that compare the target with reference models share."""

from typing import Literal

from pydantic import Field, field_validator
from torch import Tensor

from leakgrid.core.membership import MembershipAttack

FEWEST_REFERENCES = 2


class CalibratedAttack(MembershipAttack):
    references: int = Field(
        16, le=1024, description="Reference models to train; each row is in half of them."
    )
    mode: Literal["online", "offline"] = Field(
        "online", description="Offline uses, for each row, only the references that never saw it."
    )
    alter: bool = Field(True, description="Also ask about altered copies of the rows.")

    @field_validator("references")
    @classmethod
    def _enough(cls, count: int) -> int:
        if count < FEWEST_REFERENCES:
            raise ValueError(f"needs at least {FEWEST_REFERENCES}: one trained with each row and one without")
        return count

    @property
    def reference_count(self) -> int:
        return self.references


def mean_where(signals: Tensor, chosen: Tensor) -> Tensor:
    """Each row's mean over its chosen references, from (references, rows, signals) and (references, rows)."""
    return (signals * chosen[..., None]).sum(0) / chosen.sum(0)[:, None]
