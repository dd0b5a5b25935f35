"""Szegedy et al., "Rethinking the Inception Architecture for Computer Vision" (2016)."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.defenses.plain import CustomLoss


class LabelSmoothing(CustomLoss):
    """Train on softened labels, to be less sure (Szegedy et al., 2016). Gives no formal guarantee."""

    name = "label-smoothing"
    headline = ("smoothing",)

    smoothing: float = Field(0.1, gt=0, lt=1, description="The share of a label spread over all classes.")

    def loss(self, logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
        return functional.cross_entropy(logits, labels, label_smoothing=self.smoothing)
