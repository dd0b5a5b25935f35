"""The top k scores: Shokri et al., "Membership Inference Attacks against Machine Learning Models" (2017)."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.data import Data
from leakgrid.core.defense import OutputDefense
from leakgrid.core.notice import Notice


class TopK(OutputDefense):
    """Show the highest scores as they are, and zero for the rest. Gives no formal guarantee."""

    name = "top-k"
    headline = ("k",)
    capturable: ClassVar[bool] = True

    k: int = Field(3, ge=1, description="Scores kept.")

    def why_not_applicable(self, data: Data) -> Notice | None:
        if data.kind != "text" and self.k >= len(data.classes):
            return Notice(
                "no effect",
                "the top {k} of {classes} scores are all of them; lower k",
                k=self.k,
                classes=len(data.classes),
            )
        return None

    def apply(self, scores: Tensor) -> Tensor:
        # NaN counts as the highest, so a broken model stays visibly broken.
        kept, places = scores.topk(self.k)
        return torch.zeros_like(scores).scatter_(-1, places, kept)
