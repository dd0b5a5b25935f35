"""What the attacks that compare the target with reference models share."""

from typing import Literal, Self

import torch
from pydantic import Field, field_validator
from torch import Tensor

from leakgrid.core.attack import Allowance
from leakgrid.core.data import CLASSIFIED, DataKind
from leakgrid.core.recipe import Augmentation, Recipe
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.groups import WORST_GROUP_AUC
from leakgrid.games.membership.metrics import BY_PERSON, METRICS
from leakgrid.games.worst_case.metrics import WORST_METRICS

FEWEST_REFERENCES = 2


class CalibratedAttack(MembershipAttack):
    any_task = True

    references: int = Field(
        16, le=1024, description="Reference models to train; each row is in half of them."
    )
    mode: Literal["online", "offline"] = Field(
        "online", description="Offline uses, for each row, only the references that never saw it."
    )
    alter: bool = Field(True, description="Also ask about altered copies of the rows.")
    augment: tuple[Augmentation, ...] = Field(
        (),
        description="Also ask about these views of each picture. Unset: those of a grid's target.",
    )

    @field_validator("references")
    @classmethod
    def _enough(cls, count: int) -> int:
        if count < FEWEST_REFERENCES:
            raise ValueError(f"needs at least {FEWEST_REFERENCES}: one trained with each row and one without")
        return count

    @property
    def reads(self) -> tuple[DataKind, ...]:  # type: ignore[override]
        return ("images",) if self.augment else CLASSIFIED

    @property
    def reference_count(self) -> int:
        return self.references

    @property
    def clears(self) -> tuple[str, ...]:
        metrics = *METRICS, *BY_PERSON.values(), WORST_GROUP_AUC, *(WORST_METRICS if self.worst_case else ())
        return tuple(metric.column for metric in metrics) if self.mode == "online" else ()

    @property
    def makes_up_rows(self) -> bool:
        return self.alter or bool(self.augment)

    def against(self, recipe: Recipe) -> Self:
        return self.with_defaults(augment=recipe.augment) if self.alter else self

    def allowed(self, allowance: Allowance) -> Self:
        return self.with_defaults(references=allowance.references or self.references, alter=False)

    def unaltered(self) -> Self:
        return self.model_copy(update={"alter": False, "augment": ()})


def mean_where(signals: Tensor, chosen: Tensor) -> Tensor:
    """Each row's mean over its chosen references, from (references, rows, signals) and (references, rows)."""
    means = (signals * chosen[..., None]).sum(0) / chosen.sum(0).clamp(min=1)[:, None]
    if (lacking := ~chosen.any(0)).any():
        # Lopsided sides leave rows with no such reference. A line through the others' means fills the gap.
        others = torch.cat([mean_where(signals, ~chosen | chosen.all(0)), torch.ones_like(means[:, :1])], 1)
        both = ~lacking & ~chosen.all(0)
        means[lacking] = others[lacking] @ torch.linalg.pinv(others[both]) @ means[both]
    return means
