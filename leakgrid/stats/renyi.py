"""Renyi costs of mechanisms that have one likely outcome, and their conversion to epsilon.

`log_q` is the log of a bound on the chance of any other outcome. It stays a logarithm throughout,
because a q that underflows to zero would make high orders free. Arguments broadcast.

Papernot et al., "Scalable Private Learning with PATE" (2018), and Mironov, "Renyi Differential
Privacy" (2017).
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

ORDERS: Floats = np.concatenate([np.arange(2, 101, 0.5), np.geomspace(100, 500, 100)])


def log1mexp(x: ArrayLike) -> Floats:
    """ln(1 - e^x), accurate both near zero and far below it."""
    x = np.asarray(x, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def gaussian_bound(log_q: ArrayLike, sigma: float, order: ArrayLike) -> Floats:
    """The bound of Theorem 6, whether or not its conditions hold."""
    log_q, power = np.asarray(log_q, dtype=float), np.asarray(order, dtype=float) - 1
    with np.errstate(all="ignore"):
        mu2 = sigma * np.sqrt(-log_q)
        log_likely = log1mexp(log_q)
        log_a = log_likely - log1mexp((log_q + mu2 / sigma**2) * (1 - 1 / mu2))
        log_b = (mu2 + 1) / sigma**2 - log_q / mu2
        return np.asarray(np.logaddexp(log_likely + power * log_a, log_q + power * log_b) / power)


def gaussian_cost(log_q: ArrayLike, sigma: float, order: ArrayLike) -> Floats:
    """The data-dependent cost of a mechanism whose data-independent cost is order / sigma^2."""
    log_q, order = np.asarray(log_q, dtype=float), np.asarray(order, dtype=float)
    with np.errstate(all="ignore"):
        mu2 = sigma * np.sqrt(-log_q)
        mu1, epsilon2 = mu2 + 1, mu2 / sigma**2
        ceiling = (mu2 - 1) * epsilon2 - mu2 * np.log(mu1 / (mu2 - 1))
    applies = (mu2 > 1) & (order < mu1) & (-log_q > epsilon2) & (log_q <= ceiling)
    bound = np.where(applies, gaussian_bound(log_q, sigma, order), np.inf)
    return np.where(np.isneginf(log_q), 0.0, np.minimum(bound, order / sigma**2))


def pure_cost(log_q: ArrayLike, epsilon: float, order: ArrayLike) -> Floats:
    """The data-dependent cost of a mechanism that is epsilon-differentially private."""
    log_q, order = np.asarray(log_q, dtype=float), np.asarray(order, dtype=float)
    with np.errstate(all="ignore"):
        log_likely = log1mexp(log_q)
        likely = log_likely + (order - 1) * (log_likely - log1mexp(log_q + epsilon))
        bound = np.logaddexp(likely, log_q + epsilon * (order - 1)) / (order - 1)
    applies = log_q <= -np.logaddexp(0, epsilon)
    independent = np.minimum(order * epsilon**2 / 2, epsilon)
    return np.asarray(np.minimum(np.where(applies, bound, np.inf), independent))


def epsilon_at(cost: ArrayLike, delta: float, order: ArrayLike = ORDERS) -> Floats:
    """The epsilon that a total cost proves at each order."""
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie strictly between 0 and 1, not {delta}")
    return np.asarray(np.asarray(cost) - np.log(delta) / (np.asarray(order, dtype=float) - 1))


def best_epsilon(cost: ArrayLike, delta: float) -> tuple[float, float]:
    """The smallest epsilon that a total cost over `ORDERS` proves, and the order that gives it."""
    epsilons = epsilon_at(cost, delta)
    best = int(epsilons.argmin())
    if best in (0, len(ORDERS) - 1):
        warnings.warn(
            f"the best Renyi order, {ORDERS[best]:g}, is at the end of the range searched, "
            "so epsilon is valid but may be loose",
            stacklevel=3,
        )
    return float(epsilons[best]), float(ORDERS[best])
