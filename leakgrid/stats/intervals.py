"""Confidence intervals, all at 95%."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """The mean, with Student's t interval. One value bounds nothing, so its interval is infinite."""
    sample = np.asarray(values, np.float64)
    mean, count = float(sample.mean()), len(sample)
    if count == 1:
        return Interval(mean, -np.inf, np.inf)
    half = float(special.stdtrit(count - 1, 0.975) * sample.std(ddof=1) / np.sqrt(count))
    return Interval(mean, mean - half, mean + half)


def stratified_interval(strata: Sequence[Sequence[float]]) -> Interval:
    """The mean of all the values, where the strata are fixed by design and only what is in them is chance."""
    values = np.concatenate(strata)
    if not (freedom := len(values) - len(strata)):
        return mean_interval(values)
    variance = sum(np.var(stratum) * len(stratum) for stratum in strata) / freedom
    mean = float(values.mean())
    half = float(special.stdtrit(freedom, 0.975) * np.sqrt(variance / len(values)))
    return Interval(mean, mean - half, mean + half)


def rate_interval(hits: float, trials: int, confidence: float = 0.95) -> Interval:
    """A proportion, with the exact (Clopper-Pearson) interval. Trials that partly hit make it cautious."""
    tail = (1 - confidence) / 2
    low = special.betaincinv(hits, trials - hits + 1, tail) if hits else 0.0
    high = special.betaincinv(hits + 1, trials - hits, 1 - tail) if hits < trials else 1.0
    return Interval(hits / trials, float(low), float(high))


def difference_interval(first: Interval, second: Interval) -> Interval:
    """The first less the second, if they are independent (Newcombe, 1998).

    >>> difference_interval(Interval(10, 7, 13), Interval(4, 0, 8))
    Interval(value=6, low=1.0, high=11.0)
    """
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Interval(value, value - below, value + above)
