"""Gaussian differential privacy (Dong, Roth and Su, 2022).

A mechanism is mu-Gaussian private if telling whether a row was used is no easier than telling N(0, 1) from
N(mu, 1).
"""

import numpy as np
from scipy import special

from leakgrid.stats.search import greatest


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The epsilon of a mu-Gaussian mechanism, at a delta above zero.

    >>> round(gaussian_epsilon(1.0, 1e-5), 3)
    4.377
    """

    def needs_more(epsilon: float) -> bool:
        tail = np.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        return bool(special.ndtr(mu / 2 - epsilon / mu) - tail > delta)

    return greatest(needs_more) if mu > 0 else 0.0
