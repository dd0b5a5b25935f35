"""Membership attacks that need no other model. They cannot clear one."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from leakgrid.attacks.text.attack import TextAttack
from leakgrid.language.model import TextAccess
from leakgrid.language.scores import TokenScores


class Zlib(TextAttack):
    """A text's loss, divided by its compressed length (Carlini et al., 2021)."""

    name: ClassVar[str] = "zlib"

    def measure(self, scores: TokenScores) -> Tensor:
        return scores.mean(scores.log_probs) / scores.zipped


class MinK(TextAttack):
    """A member has no very unlikely tokens (Shi et al., 2024)."""

    name: ClassVar[str] = "min-k"

    share: float = Field(0.2, gt=0, le=1, description="The least likely tokens that are averaged.")

    def measure(self, scores: TokenScores) -> Tensor:
        return mean_of_lowest(scores, scores.log_probs, self.share)


class MinKPlusPlus(MinK):
    """As min-k, with each token set against the model's other choices there (Zhang et al., 2025)."""

    name: ClassVar[str] = "min-k++"
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities", "whole distributions")

    def measure(self, scores: TokenScores) -> Tensor:
        assert scores.standardised is not None
        return mean_of_lowest(scores, scores.standardised, self.share)


def mean_of_lowest(scores: TokenScores, values: Tensor, share: float) -> Tensor:
    order = values.argsort(stable=True)
    rising = values[order[scores.owners[order].argsort(stable=True)]]
    kept = (scores.counts.double() * share + 1e-9).long().clamp(min=1)
    places = torch.arange(len(values)) - scores.firsts[scores.owners]
    return scores.sum(rising.where(places < kept[scores.owners], 0)) / kept
