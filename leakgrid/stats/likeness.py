"""How much reconstructions resemble the true class means, and single training rows."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from leakgrid.stats.intervals import Interval


def class_likeness(reconstructions: ArrayLike, class_means: ArrayLike) -> np.ndarray:
    """Each class's Pearson correlation, once the mean over classes is taken from both sides.

    Without that subtraction any central blob would resemble every digit. A constant image scores 0.
    """
    drawn, true = np.asarray(reconstructions, np.float64), np.asarray(class_means, np.float64)
    drawn, true = drawn.reshape(len(drawn), -1), true.reshape(len(true), -1)
    products = (_direction(drawn) * _direction(true)).sum(1)
    return np.where(np.ptp(drawn, axis=1) == 0, 0.0, products)


def _direction(images: np.ndarray) -> np.ndarray:
    particular = images - images.mean(0)
    particular -= particular.mean(1, keepdims=True)
    lengths = np.linalg.norm(particular, axis=1, keepdims=True)
    # Identical images leave only rounding error, which must not be scaled up into a pattern.
    return particular / np.where(lengths <= 1e-10 * np.linalg.norm(images), np.inf, lengths)


def likeness_interval(reconstructions: ArrayLike, class_means: ArrayLike) -> Interval:
    """The mean likeness of one model's pictures, shaped (classes, ..., height, width), with a 95% interval.

    Centring ties the classes together, and makes the figures of two classes equal. So the interval is the
    wider of two: over the classes, with one degree of freedom fewer, and what pictures that are moved at
    random across the class means would score.
    """
    drawn = np.asarray(reconstructions, np.float64)
    by_class = class_likeness(drawn, class_means)
    count, value = len(by_class), float(by_class.mean())
    sides = np.array(drawn.shape[-2:])
    shifts = np.random.default_rng(0).integers(sides, size=(40, 2))
    # A picture that has hardly moved keeps its true likeness, which is no chance.
    shifts = shifts[(np.minimum(shifts, sides - shifts) >= sides // 7).any(1)]
    moved = [class_likeness(np.roll(drawn, shift, (-2, -1)), class_means).mean() for shift in shifts]
    half = 3 * np.sqrt(np.mean(np.square(moved)))
    if count > 2:
        half = max(half, special.stdtrit(count - 2, 0.975) * by_class.std(ddof=2) / np.sqrt(count - 1))
    return Interval(value, max(-1.0, value - half), min(1.0, value + half))


def nearest_is_trained(trained: ArrayLike, unseen: ArrayLike) -> float:
    """The chance that the nearest row is a trained one, given each row's distance from the reconstruction.

    The larger side would win by its size alone, so it is cut to the size of the other, in every way that it
    can be. A tie counts half. So the figure is 0.5 on average if training on a row makes no difference.

    >>> nearest_is_trained([0.1, 0.5, 0.6, 0.7], [0.3])
    0.25
    """
    larger, smaller = np.asarray(trained), np.asarray(unseen)
    if len(larger) < len(smaller):
        return 1 - nearest_is_trained(smaller, larger)
    drawn = np.arange(len(smaller))
    nearer = (larger < smaller.min()).sum(), (larger <= smaller.min()).sum()
    all_missed = [np.prod((1 - count / (len(larger) - drawn)).clip(0)) for count in nearer]
    return float(1 - np.mean(all_missed))
