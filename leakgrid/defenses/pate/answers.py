"""The noisy answers. They draw their noise from the very `Aggregator` that prices them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgrid.stats.pate import Aggregator, GNMax
from leakgrid.stats.renyi import Floats, epsilon_at
from leakgrid.utils.noise import Noise


@dataclass(frozen=True)
class NoisyLabels:
    """One entry per question asked. Only `answered` and `labels` may reach the student."""

    votes: Floats
    answered: NDArray[np.bool_]
    labels: NDArray[np.intp]
    """Of the answered questions only."""


def ask(aggregator: Aggregator, votes: Floats, noise: Noise) -> NoisyLabels:
    argmax, check = aggregator.argmax, aggregator.check
    if isinstance(argmax, GNMax):
        noisy = votes + argmax.sigma * noise.gaussian(*votes.shape).double().numpy()
    else:
        noisy = votes + argmax.scale * noise.laplace(*votes.shape).double().numpy()
    answered = np.ones(len(votes), bool)
    if check:
        tops = votes.max(axis=1) + check.sigma * noise.gaussian(len(votes)).double().numpy()
        answered = tops >= check.threshold
    return NoisyLabels(votes, answered, noisy.argmax(axis=1)[answered])


def within_budget(aggregator: Aggregator, answers: NoisyLabels, epsilon: float, delta: float) -> NoisyLabels:
    """Stop before the first question that would pass the budget if it were answered.

    Questions are priced at their worst case. Where asking stops is seen, so it must not depend on the votes.
    """
    realised = aggregator.independent_costs(answers.answered)
    at_worst = realised.cumsum(axis=0) - realised + aggregator.independent_costs([1])
    over_budget = epsilon_at(at_worst, delta).min(axis=1) > epsilon
    count = int(over_budget.argmax()) if over_budget.any() else len(over_budget)
    answered = answers.answered[:count]
    return NoisyLabels(answers.votes[:count], answered, answers.labels[: answered.sum()])
