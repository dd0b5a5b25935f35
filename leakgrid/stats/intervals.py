"""Confidence intervals, all at 95%, and the number of independent rows that they may rest on."""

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


def widest(seeds: Sequence[Interval]) -> Interval:
    """The mean of a share over seeds, with the wider of the seeds' interval and a typical seed's own.

    >>> widest([Interval(0.5, 0.25, 0.75)] * 3)
    Interval(value=0.5, low=0.25, high=0.75)
    """
    value, low, high = map(float, np.mean(seeds, axis=0))
    if len(seeds) > 1:
        among = mean_interval([seed.value for seed in seeds])
        low, high = max(0.0, min(low, among.low)), min(1.0, max(high, among.high))
    return Interval(value, low, high)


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


def kappa_interval(first: ArrayLike, second: ArrayLike) -> Interval:
    """Cohen's kappa of two lists of labels. If both are one constant, nothing is known: 0, from -1 to 1.

    The interval is the wider of the jackknife's, and of the exact one for the agreement with chance held
    fixed. The first has no width when all rows agree, and the second is too narrow when a class is rare.

    >>> kappa_interval([0, 0, 1, 1], [0, 0, 1, 0]).value
    0.5
    """
    ours, theirs = np.asarray(first), np.asarray(second)
    count, equal = len(ours), ours == theirs
    classes = max(ours.max(), theirs.max()) + 1
    our_counts, their_counts = np.bincount(ours, minlength=classes), np.bincount(theirs, minlength=classes)
    pairs = our_counts @ their_counts
    if (chance := pairs / count**2) == 1:
        return Interval(0.0, -1.0, 1.0)
    value, low, high = ((rate - chance) / (1 - chance) for rate in rate_interval(equal.sum(), count))
    others = max(count - 1, 1)
    chances = (pairs - their_counts[ours] - our_counts[theirs] + equal) / others**2
    left_out = ((equal.sum() - equal) / others - chances) / np.maximum(1 - chances, 1e-12)
    half = 1.96 * np.sqrt(others * left_out.var())
    low, high = min(low, value - half), max(high, value + half)
    return Interval(float(value), float(max(-1, low)), float(min(1, high)))


def effective_count(rows: np.ndarray, persons: ArrayLike | None) -> int:
    """How many independent rows the marked ones are worth, if a person's rows are all alike (Kish, 1965).

    `persons` holds a number for each row's person.

    >>> effective_count(np.array([True] * 6), [7, 7, 7, 8, 8, 8]), effective_count(np.array([True] * 6), None)
    (2, 6)
    """
    if persons is None or not rows.any():
        return int(rows.sum())
    sizes = np.unique(np.asarray(persons)[rows], return_counts=True)[1].astype(np.float64)
    return round(sizes.sum() ** 2 / (sizes**2).sum())


def person_means(values: ArrayLike, persons: ArrayLike) -> np.ndarray:
    """Each person's mean, in the order of the persons' numbers."""
    codes = np.unique(np.asarray(persons), return_inverse=True)[1]
    return np.bincount(codes, np.asarray(values, np.float64)) / np.bincount(codes)
