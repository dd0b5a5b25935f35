"""Renyi accounting of the Poisson-sampled Gaussian mechanism.

The same accountant calibrates the noise and reports the cost. It is a little looser than Opacus's PRV
accountant, but stays quick and finite from epsilon 0.05 to the thousands.
"""

import warnings
from functools import lru_cache

from leakgrid.utils.errors import InputError

ACCOUNTANT = "Renyi (Opacus)"
ORDERS = [1 + tenth / 10 for tenth in (*range(1, 20), *range(20, 110, 5))]
ORDERS += [*range(12, 64), 96, 128, 256, 512]


@lru_cache
def epsilon_spent(noise_multiplier: float, rate: float, steps: int, delta: float) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [(noise_multiplier, rate, steps)]
    with warnings.catch_warnings(action="ignore"):  # An extreme order winning is loose, but valid.
        return max(0.0, float(accountant.get_epsilon(delta, ORDERS)))


@lru_cache
def noise_for(epsilon: float, rate: float, steps: int, delta: float) -> float:
    """A noise multiplier that spends just under the epsilon, and never more."""
    from opacus.accountants.utils import get_noise_multiplier

    try:
        with warnings.catch_warnings(action="ignore"):
            return get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=rate,
                steps=steps,
                accountant="rdp",
                epsilon_tolerance=epsilon / 200,
                alphas=ORDERS,
            )
    except ValueError as error:
        raise InputError(
            f"dp-sgd: epsilon {epsilon:g} at delta {delta:g} is below what the {ACCOUNTANT} accountant "
            "can certify"
        ) from error
