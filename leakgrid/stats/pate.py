"""What PATE's noisy answers cost, given the teachers' votes.

`votes` has one row per question and one column per class, classes without votes included. One
private record moves at most one vote in each row. A cost that uses the votes is itself private:
see `smooth_sensitivity` for its release.

Papernot et al., "Semi-supervised Knowledge Transfer for Deep Learning from Private Training Data"
(2017) and "Scalable Private Learning with PATE" (2018).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logsumexp

from leakgrid.stats.renyi import ORDERS, Floats, best_epsilon, gaussian_cost, pure_cost

_QUESTIONS_AT_ONCE = 4096  # bounds the (questions, orders) temporaries


@dataclass(frozen=True)
class LNMax:
    """The argmax of the counts after adding Laplace noise of this scale to each."""

    scale: float

    def __post_init__(self) -> None:
        _require_noise("the Laplace scale", self.scale)

    def log_q(self, votes: Floats) -> Floats:
        gaps = _gaps(votes) / self.scale
        return _union_bound(np.log((2 + gaps) / 4) - gaps)

    def cost(self, votes: Floats, orders: ArrayLike = ORDERS) -> Floats:
        return pure_cost(self.log_q(votes)[:, None], 2 / self.scale, orders)

    def independent_cost(self, orders: ArrayLike = ORDERS) -> Floats:
        return pure_cost(0.0, 2 / self.scale, orders)


@dataclass(frozen=True)
class GNMax:
    """The argmax of the counts after adding Gaussian noise of this deviation to each."""

    sigma: float

    def __post_init__(self) -> None:
        _require_noise("sigma2", self.sigma)

    def log_q(self, votes: Floats) -> Floats:
        return _union_bound(log_ndtr(-_gaps(votes) / (math.sqrt(2) * self.sigma)))

    def cost(self, votes: Floats, orders: ArrayLike = ORDERS) -> Floats:
        return gaussian_cost(self.log_q(votes)[:, None], self.sigma, orders)

    def independent_cost(self, orders: ArrayLike = ORDERS) -> Floats:
        return np.asarray(orders, dtype=float) / self.sigma**2


@dataclass(frozen=True)
class ConsensusCheck:
    """Passes when the top count, plus Gaussian noise of this deviation, reaches the threshold."""

    threshold: float
    sigma: float

    def __post_init__(self) -> None:
        _require_noise("sigma1", self.sigma)
        if not math.isfinite(self.threshold):
            raise ValueError(f"threshold must be finite, not {self.threshold}")

    def log_pass(self, votes: Floats) -> Floats:
        return np.asarray(log_ndtr((votes.max(axis=1) - self.threshold) / self.sigma))

    def cost(self, votes: Floats, orders: ArrayLike = ORDERS) -> Floats:
        log_q = log_ndtr(-abs(votes.max(axis=1) - self.threshold) / self.sigma)
        # One record moves the top count by 1, but a histogram by the square root of 2.
        return gaussian_cost(log_q[:, None], math.sqrt(2) * self.sigma, orders)

    def independent_cost(self, orders: ArrayLike = ORDERS) -> Floats:
        return np.asarray(orders, dtype=float) / (2 * self.sigma**2)


@dataclass(frozen=True)
class Aggregator:
    """A noisy argmax, given only for questions that pass the check, if there is one.

    Costs are shaped (questions, orders). With `answered` they are realised; without, expected.
    """

    argmax: LNMax | GNMax
    check: ConsensusCheck | None = None

    def weights(self, votes: Floats, answered: ArrayLike | None = None) -> Floats:
        """The share of the argmax's cost that each question pays."""
        if answered is not None:
            return np.asarray(answered, dtype=float)
        return np.exp(self.check.log_pass(votes)) if self.check else np.ones(len(votes))

    def costs(self, votes: Floats, answered: ArrayLike | None = None, orders: ArrayLike = ORDERS) -> Floats:
        answers = self.weights(votes, answered)[:, None] * self.argmax.cost(votes, orders)
        return answers + self.check.cost(votes, orders) if self.check else answers

    def independent_costs(self, weights: ArrayLike, orders: ArrayLike = ORDERS) -> Floats:
        answers = np.asarray(weights, dtype=float)[:, None] * self.argmax.independent_cost(orders)
        return answers + self.check.independent_cost(orders) if self.check else answers

    def total(self, votes: Floats, answered: ArrayLike | None = None) -> Floats:
        """The data-dependent cost of all the questions, at each of `ORDERS`."""
        weights, total = self.weights(votes, answered), np.zeros_like(ORDERS)
        for start in range(0, len(votes), _QUESTIONS_AT_ONCE):
            part = slice(start, start + _QUESTIONS_AT_ONCE)
            total += self.costs(votes[part], weights[part]).sum(axis=0)
        return total


def pate_epsilon(
    votes: ArrayLike,
    *,
    sigma2: float,
    delta: float,
    threshold: float | None = None,
    sigma1: float | None = None,
    answered: ArrayLike | None = None,
) -> float:
    """The data-dependent, unsanitised epsilon of answering questions with these votes.

    The questions, and how many are asked, must have been chosen without looking at the votes.

    Args:
        votes: Counts of teachers, shaped (questions, classes), classes without votes included.
        sigma2: The deviation of the Gaussian noise that GNMax adds to each count.
        delta: The guarantee's delta.
        threshold: For Confident-GNMax, what the noisy top count must reach for an answer to be given.
            Without it, every question is answered.
        sigma1: The deviation of that check's noise. Give it with `threshold`.
        answered: A 0 or 1 for each question, which gives Confident-GNMax's realised total. Without it,
            each answer is weighted by its chance of passing the check.

    >>> round(pate_epsilon([[240, 10, 0]] * 100, sigma2=40, delta=1e-5), 2)
    0.34
    """
    counts = checked_votes(votes)
    if (threshold is None) != (sigma1 is None):
        raise ValueError("the consensus check needs both threshold and sigma1")
    check = None if threshold is None or sigma1 is None else ConsensusCheck(threshold, sigma1)
    if answered is not None:
        if check is None:
            raise ValueError("answered needs a threshold: without one every question is answered")
        answered = np.asarray(answered)
        if answered.shape != (len(counts),) or not np.isin(answered, (0, 1)).all():
            raise ValueError(f"answered must hold a 0 or 1 for each of the {len(counts)} questions")
    return best_epsilon(Aggregator(GNMax(sigma2), check).total(counts, answered), delta)[0]


def checked_votes(votes: ArrayLike) -> Floats:
    """Votes as floats shaped (questions, classes), or a ValueError that names the fault."""
    try:
        counts = np.atleast_2d(np.asarray(votes, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError("votes must be a table of numbers, with rows of one length") from error
    if counts.ndim != 2 or counts.shape[0] < 1 or counts.shape[1] < 2:
        raise ValueError(
            "votes must be shaped (questions, classes), with at least one question and two "
            f"classes, not {counts.shape}"
        )
    faults = {
        "NaN or infinite": ~np.isfinite(counts),
        "negative": counts < 0,
        "fractional": counts != counts.round(),
    }
    for fault, found in faults.items():
        if found.any():
            row, column = np.argwhere(found)[0]
            raise ValueError(
                f"votes must count teachers, but votes[{row}][{column}] is {fault}: {counts[row, column]:g}"
            )
    if not counts.any(axis=1).all():
        raise ValueError(f"no teacher voted in votes[{counts.any(axis=1).argmin()}]")
    return counts


def _gaps(votes: Floats) -> Floats:
    """How far each class but one winner trails it."""
    ranked = np.sort(votes, axis=1)
    return ranked[:, -1:] - ranked[:, :-1]


def _union_bound(log_overtakes: Floats) -> Floats:
    rivals = log_overtakes.shape[1]
    return np.asarray(np.minimum(logsumexp(log_overtakes, axis=1), math.log(rivals / (rivals + 1))))


def _require_noise(name: str, scale: float) -> None:
    # Beyond this range the square of a scale leaves floating point.
    if not 1e-100 < scale < 1e100:
        raise ValueError(f"{name} must be a positive, finite noise scale, not {scale}")
