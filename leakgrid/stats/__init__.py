"""Privacy statistics as pure NumPy and SciPy functions, for people who bring their own numbers."""

from leakgrid.stats.exposure import sampled_exposure, skew_normal_exposure
from leakgrid.stats.one_run import epsilon_lower_bound, gaussian_epsilon_lower_bound
from leakgrid.stats.pate import pate_epsilon

__all__ = [
    "epsilon_lower_bound",
    "gaussian_epsilon_lower_bound",
    "pate_epsilon",
    "sampled_exposure",
    "skew_normal_exposure",
]
