"""Release of a data-dependent PATE cost, with noise scaled to its smooth sensitivity.

Everything is at one Renyi order. A table of local sensitivities is indexed by distance: the number
of teachers that differ from the real ones. The sensitivity is private, and so are settings planned
from private votes; only `Release.epsilon` may be published.

Papernot et al., "Scalable Private Learning with PATE" (2018), appendix B.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from leakgrid.stats.pate import Aggregator, ConsensusCheck, GNMax
from leakgrid.stats.renyi import Floats, epsilon_at, gaussian_bound


@dataclass(frozen=True)
class GNMaxSensitivity:
    """How much one teacher can change the cost of one GNMax answer."""

    sigma: float
    order: float
    classes: int

    @cached_property
    def log_q0(self) -> float:
        """Below this, the data-dependent bound is the better one."""
        from scipy.optimize import brentq

        def excess(log_q: float) -> float:
            return float(self._bound(log_q)) - self.order / self.sigma**2

        upper = -max((1 + 1 / self.sigma) ** 2, ((self.order - 0.99) / self.sigma) ** 2)
        if excess(upper) < 0:
            return upper
        lower = 2 * upper
        while excess(lower) > 0:
            lower *= 2
        return float(brentq(excess, lower, upper))

    @cached_property
    def log_q1(self) -> float:
        """From here up to `log_q0`, the sensitivity is at its plateau."""
        return float(self._neighbour(self.log_q0, -1))

    @property
    def is_valid(self) -> bool:
        """Whether `by_distance` is an upper bound: both the cost and its step must rise with q."""
        below = np.append(np.geomspace(1e3, 1e-6, 4000), 0)
        log_q = self.log_q1 - below
        step = self._bound(self._neighbour(log_q, +1)) - self._bound(log_q)
        curves = self._bound(self.log_q0 - below), step
        return all((np.diff(curve) >= -1e-12 * abs(curve).max()).all() for curve in curves)

    def local(self, log_q: ArrayLike) -> Floats:
        log_q = np.asarray(log_q, dtype=float)
        log_q = np.where((self.log_q1 <= log_q) & (log_q <= self.log_q0), self.log_q1, log_q)
        lower, upper = (self._cost(self._neighbour(log_q, side)) for side in (-1, +1))
        return np.asarray(np.maximum(upper - self._cost(log_q), self._cost(log_q) - lower))

    def by_distance(self, votes: Floats) -> Floats:
        """Shaped (questions, teachers): each histogram walks, vote by vote, to the plateau."""
        argmax, counts = GNMax(self.sigma), -np.sort(-votes, axis=1)
        table = np.full((len(votes), _teachers(votes)), self.local(self.log_q1))
        log_q = argmax.log_q(counts)
        table[:, 0] = self.local(log_q)
        towards_winner = np.where(log_q > self.log_q0, 1, -1)
        for distance in range(1, table.shape[1]):
            walking = np.where(
                towards_winner > 0, (log_q > self.log_q0) & (counts[:, 1] > 0), log_q < self.log_q1
            )
            if not walking.any():
                break
            moved = counts[walking]
            moved[:, :2] += towards_winner[walking, None] * [1, -1]
            counts[walking] = -np.sort(-moved, axis=1)
            log_q[walking] = argmax.log_q(moved)
            table[walking, distance] = self.local(log_q[walking])
        return table

    def _bound(self, log_q: ArrayLike) -> Floats:
        return gaussian_bound(log_q, self.sigma, self.order)

    def _cost(self, log_q: Floats) -> Floats:
        return np.where(log_q < self.log_q0, self._bound(log_q), self.order / self.sigma**2)

    def _neighbour(self, log_q: ArrayLike, side: int) -> Floats:
        """The largest (+1) or smallest (-1) log q after one teacher changes its vote."""
        log_rivals = math.log(self.classes - 1)
        shifted = ndtri_exp(np.asarray(log_q) - log_rivals) + side * math.sqrt(2) / self.sigma
        return np.asarray(np.minimum(log_rivals + log_ndtr(shifted), 0))


def check_by_distance(check: ConsensusCheck, votes: Floats, order: float, *, cautious: bool = True) -> Floats:
    """How much one teacher can change the cost of each check, shaped (questions, teachers).

    The published table looks at top counts exactly that far away. The cautious one also covers
    the nearer counts, since a teacher who changes need not change its vote on every question.
    """
    teachers = _teachers(votes)
    steps = abs(np.diff(check.cost(np.arange(teachers + 1.0)[:, None], order)[:, 0]))
    local = np.maximum(np.append(steps, 0), np.append(0, steps))
    padded = np.pad(local, teachers)  # a count out of range adds nothing
    top, distance = votes.max(axis=1, keepdims=True).astype(int), np.arange(teachers)
    table = np.maximum(padded[teachers + top - distance], padded[teachers + top + distance])
    if cautious:
        return np.asarray(np.maximum.accumulate(table, axis=1))
    return np.where(distance < np.maximum(top, teachers - top), table, 0)


def total_by_distance(
    aggregator: Aggregator, votes: Floats, order: float, answered: ArrayLike | None = None
) -> Floats:
    """The local sensitivity of the total cost, realised or expected, at each distance."""
    argmax, teachers, classes = aggregator.argmax, _teachers(votes), votes.shape[1]
    if not isinstance(argmax, GNMax):
        raise ValueError("smooth sensitivity is known only for Gaussian noise, not for LNMax")
    total = np.zeros(teachers)
    unanimous = teachers * np.eye(1, classes)
    # If even unanimity pays the full price, the cost does not depend on the votes.
    if argmax.cost(unanimous, order) < argmax.independent_cost(order):
        sensitivity = GNMaxSensitivity(argmax.sigma, order, classes)
        if not sensitivity.is_valid:
            raise ValueError(
                f"the smooth sensitivity bound does not hold for sigma2 = {argmax.sigma:g}, order {order:g} "
                f"and {classes} classes: raise sigma2 or lower the order"
            )
        total += aggregator.weights(votes, answered) @ sensitivity.by_distance(votes)
    if aggregator.check:
        total += check_by_distance(aggregator.check, votes, order).sum(axis=0)
    return total


def smooth_sensitivity(by_distance: Floats, beta: float) -> float:
    return float((by_distance * np.exp(-beta * np.arange(len(by_distance)))).max())


@dataclass(frozen=True)
class Release:
    """Publishes a cost plus Gaussian noise of deviation `sigma` times its smooth sensitivity."""

    order: float
    beta: float
    sigma: float

    def __post_init__(self) -> None:
        if not (self.beta > 0 and 1 < self.order < 1 / (2 * self.beta)):
            raise ValueError(
                "the smooth sensitivity bound holds only for 1 < order < 1 / (2 * beta), "
                f"not for order {self.order:g} and beta {self.beta:g}"
            )
        if not 0 < self.sigma < math.inf:
            raise ValueError(f"the release needs a positive, finite sigma, not {self.sigma}")

    @property
    def cost(self) -> float:
        """The Renyi cost of the release itself."""
        order, beta = self.order, self.beta
        smoothing = (order * beta - math.log1p(-2 * order * beta) / 2) / (order - 1)
        return order * math.exp(2 * beta) / self.sigma**2 + smoothing

    def deviation(self, by_distance: Floats) -> float:
        return self.sigma * smooth_sensitivity(by_distance, self.beta)

    def epsilon(self, cost: float, by_distance: Floats, delta: float, draw: float) -> float:
        """The sanitised epsilon, given one draw from the standard normal distribution."""
        noisy = max(cost + draw * self.deviation(by_distance), 0)  # no cost is negative
        return float(epsilon_at(noisy + self.cost, delta, self.order))


def _teachers(votes: Floats) -> int:
    totals = votes.sum(axis=1)
    if totals.min() != totals.max():
        raise ValueError("smooth sensitivity needs every teacher to vote on every question")
    return int(totals[0])
