"""Labels alone: Shokri et al., "Membership Inference Attacks against Machine Learning Models" (2017)."""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.core.defense import OutputDefense


class LabelsOnly(OutputDefense):
    """Answer with the winning class alone, as a one-hot row. Gives no formal guarantee."""

    name: ClassVar[str] = "labels-only"
    capturable: ClassVar[bool] = True

    def apply(self, scores: Tensor) -> Tensor:
        winners = torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)
        # A broken model must stay visibly broken behind the filter.
        return winners.where(scores.isfinite(), scores)
