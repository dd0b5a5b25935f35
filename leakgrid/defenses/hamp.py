"""HAMP: Chen and Pattabiraman, "Overconfidence is a Dangerous Thing" (2024)."""

import math
from functools import cache

import torch
from pydantic import Field
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional

from leakgrid.core.data import Data
from leakgrid.core.defense import Serving, ServingDefense
from leakgrid.core.model import Filter, in_batches
from leakgrid.core.notice import Notice
from leakgrid.defenses.plain import CustomLoss
from leakgrid.utils.seeds import generator

RANDOM_INPUTS = 256


class Hamp(CustomLoss):
    """Train on very soft labels, and show only the classes' order (HAMP). Gives no formal guarantee."""

    name = "hamp"
    headline = ("gamma",)

    gamma: float = Field(0.95, gt=0, lt=1, description="The labels' entropy, as a share of the greatest.")
    alpha: float = Field(0.001, ge=0, description="The reward for the entropy of the model's scores.")

    @property
    def outputs(self) -> tuple[ServingDefense, ...]:
        return (RandomScores(),)

    def why_not_applicable(self, data: Data) -> Notice | None:
        if data.kind == "documents":
            return Notice("other data", "hamp answers for random inputs, and documents are tokens")
        return super().why_not_applicable(data)

    def loss(self, logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
        classes, logs = logits.shape[1], logits.log_softmax(1)
        soft = functional.cross_entropy(logits, labels, label_smoothing=smoothing_for(self.gamma, classes))
        # The authors divide the first term by the classes. Scaling the second suits the recipe's rate.
        return soft + self.alpha * classes * (logs.exp() * logs).sum(1).mean()


@cache
def smoothing_for(gamma: float, classes: int) -> float:
    """The label smoothing that gives a label that share of the greatest entropy."""

    def excess(smoothing: float) -> float:
        other = smoothing / classes
        entropy = special.entr(1 - smoothing + other) + (classes - 1) * special.entr(other)
        return float(entropy - gamma * math.log(classes))

    return float(optimize.brentq(excess, 0, 1))


class RandomScores(ServingDefense):
    """Answer with the model's scores for a random input, put in the order of the true ones."""

    name = "random-scores"

    def filter_for(self, serving: Serving) -> Filter:
        return _Reordering(serving)


class _Reordering(Filter):
    masks_scores = True

    def __init__(self, serving: Serving) -> None:
        assert serving.undefended is not None
        self._draws, spread = generator(serving.seed), serving.spread.float()
        inputs = 2 * torch.rand(RANDOM_INPUTS, *spread.shape, generator=self._draws) - 1
        self._pool = in_batches(serving.undefended, inputs.to(spread) * spread).sort().values

    def __call__(self, scores: Tensor, inputs: Tensor) -> Tensor:
        drawn = self._pool[torch.randint(RANDOM_INPUTS, (len(scores),), generator=self._draws)].to(scores)
        return drawn.scatter(1, scores.argsort(1), drawn).where(scores.isfinite(), scores)
