"""Labels alone: Shokri et al., "Membership Inference Attacks against Machine Learning Models" (2017)."""

from typing import ClassVar

from torch import Tensor

from leakgrid.core.defense import OutputDefense
from leakgrid.core.oracle import winners


class LabelsOnly(OutputDefense):
    """Answer with the winning class alone, as a one-hot row. Gives no formal guarantee."""

    name = "labels-only"
    capturable: ClassVar[bool] = True

    def apply(self, scores: Tensor) -> Tensor:
        return winners(scores)
