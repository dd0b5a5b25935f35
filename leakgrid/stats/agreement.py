"""How far two classifiers agree beyond chance."""

import numpy as np
from numpy.typing import ArrayLike

from leakgrid.stats.intervals import Interval, rate_interval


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
