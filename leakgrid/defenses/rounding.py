"""Rounded scores: Fredrikson et al., "Model Inversion Attacks that Exploit Confidence Information" (2015)."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from leakgrid.core.defense import OutputDefense


class Rounding(OutputDefense):
    """Round each confidence score (Fredrikson et al., 2015). Gives no formal guarantee."""

    name = "rounding"
    headline = ("decimals",)
    capturable: ClassVar[bool] = True
    any_task = True

    decimals: int = Field(2, ge=0, le=15, description="Decimal places kept.")

    def apply(self, scores: Tensor) -> Tensor:
        return scores.round(decimals=self.decimals)
