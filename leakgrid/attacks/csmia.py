"""The confidence-score attack of Mehnaz et al., "Are Your Sensitive Attributes Private?" (2022)."""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.core.margins import margins
from leakgrid.core.oracle import Oracle
from leakgrid.games.attribute.attack import AttributeAttack, AttributeChallenge
from leakgrid.games.attribute.metrics import ADVANTAGE

PRIOR_WEIGHT = 0.3
"""Of the logarithm of the imputed chance, beside margins that have a deviation of 1."""


class Csmia(AttributeAttack):
    """Try each value of a hidden column, and take the one that makes the model surest of the label."""

    name = "csmia"
    any_task = True

    def infer(self, oracle: Oracle, challenge: AttributeChallenge) -> Tensor:
        answers = torch.stack([oracle(challenge.trying(value)) for value in range(challenge.prior.shape[1])])
        # An exact zero must not count for more than the finest step that the answers show.
        floor = max(answers.where(answers > 0, 1.0).min().item() / 2, 1e-30)
        fits = torch.stack([margins(each, challenge.labels, floor) for each in answers], 1)
        worth = self.weigh(fits, challenge)
        return challenge.prior.where(worth == worth.amax(1, keepdim=True), -1).argmax(1)

    def weigh(self, fits: Tensor, challenge: AttributeChallenge) -> Tensor:
        return fits


class WeightedCsmia(Csmia):
    """The same, less what a value does for everyone, and weighted by imputation. Better on smooth models."""

    name = "weighted-csmia"
    clears: ClassVar[tuple[str, ...]] = (ADVANTAGE.column,)

    def weigh(self, fits: Tensor, challenge: AttributeChallenge) -> Tensor:
        own = fits - fits.mean(1, keepdim=True)
        classes = challenge.labels if challenge.labels.ndim == 1 else torch.zeros(len(own))
        for label in classes.unique():
            own[classes == label] -= own[classes == label].mean(0)
        return own / (own.std() + 1e-9) + PRIOR_WEIGHT * challenge.prior.log()
