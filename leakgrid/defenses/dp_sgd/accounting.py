"""The epsilon of the Poisson-sampled Gaussian mechanism, by the tighter of two upper bounds from Opacus.

Its PRV accountant (Gopi et al., 2021) is nearly exact. With next to no noise, or at a tiny delta, its
arithmetic fails, and its Renyi accountant is left. The same bound calibrates the noise and reports the cost.
"""

import math
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from scipy import optimize

from leakgrid.stats.gaussian import sampled_gaussian_epsilon
from leakgrid.stats.search import greatest
from leakgrid.utils.errors import InputError

PRV, RENYI = "PRV (Opacus)", "Renyi (Opacus)"
ORDERS = [1 + tenth / 10 for tenth in (*range(1, 20), *range(20, 110, 5))]
ORDERS += [*range(12, 64), 96, 128, 256, 512]
TOLERANCE = 1 / 200
"""The share of epsilon that the PRV accountant adds for rounding, and that calibration may leave unspent."""
MOST_PRV_EPSILON, LEAST_PRV_DELTA = 200, 1e-10
MOST_POINTS = 2**20
"""Of the PRV accountant's grid. Unbounded, it can take all the memory."""
LEAST_NOISE, MOST_NOISE = 1e-3, 1e6


class Spent(NamedTuple):
    epsilon: float
    accountant: str


@lru_cache
def epsilon_spent(noise_multiplier: float, rate: float, steps: int, delta: float) -> Spent:
    from opacus.accountants import PRVAccountant

    bounds = [Spent(loose := _renyi(noise_multiplier, rate, steps, delta), RENYI)]
    if 0 < loose <= MOST_PRV_EPSILON and delta >= LEAST_PRV_DELTA:
        accountant = PRVAccountant()
        accountant.history = [(noise_multiplier, rate, steps)]
        # Its grid spans about four times epsilon, in steps of the error over this root.
        least_error = 4 * (loose + 2) * math.sqrt(steps * math.log(12_000 / delta) / 2) / MOST_POINTS
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, RuntimeError):
            tight = accountant.get_epsilon(delta, eps_error=max(TOLERANCE * loose, least_error))
            bounds += [Spent(float(tight), PRV)] * bool(tight > 0)
    return min(bounds)


@lru_cache
def noise_for(epsilon: float, rate: float, steps: int, delta: float) -> float:
    """A noise multiplier that spends just under the epsilon, and never more."""
    if _renyi(MOST_NOISE, rate, steps, delta) >= epsilon:
        raise InputError(
            f"dp-sgd: epsilon {epsilon:g} at delta {delta:g} is below what the accountant can certify"
        )
    if _renyi(LEAST_NOISE, rate, steps, delta) <= epsilon:
        return LEAST_NOISE
    allowed = []

    def excess(log_noise: float) -> float:
        """Zero within the tolerance, which ends the search."""
        share = epsilon_spent(noise := math.exp(log_noise), rate, steps, delta).epsilon / epsilon
        allowed.extend([noise] * (share <= 1))
        return 0 if 0 <= 1 - share <= TOLERANCE else share - 1

    def estimated_above(noise: float) -> bool:
        return sampled_gaussian_epsilon([noise] * steps, rate, delta) > (1 - 1.5 * TOLERANCE) * epsilon

    # The accountant is slow, so the search starts from a quick estimate, which is mostly close enough.
    low = high = math.log(max(LEAST_NOISE, greatest(estimated_above, 1e-3)))
    stride = TOLERANCE
    while excess(high) > 0:
        low, high, stride = high, high + stride, 3 * stride
    while excess(low) < 0:
        low, high, stride = low - stride, low, 3 * stride
    optimize.brentq(excess, low, high, xtol=1e-4)
    return min(allowed)


def _renyi(noise_multiplier: float, rate: float, steps: int, delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [(noise_multiplier, rate, steps)]
    with warnings.catch_warnings(action="ignore"):  # An extreme order winning is loose, but valid.
        return max(0.0, float(accountant.get_epsilon(delta, ORDERS)))
