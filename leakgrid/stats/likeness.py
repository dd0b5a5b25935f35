"""How much reconstructions resemble the true class means."""

import numpy as np
from numpy.typing import ArrayLike


def class_likeness(reconstructions: ArrayLike, class_means: ArrayLike) -> np.ndarray:
    """Each class's Pearson correlation, once the mean over classes is taken from both sides.

    Without that subtraction any central blob would resemble every digit. A constant image scores 0.
    """
    drawn, true = (
        np.asarray(x, np.float64).reshape(len(np.asarray(x)), -1) for x in (reconstructions, class_means)
    )
    products = (_direction(drawn) * _direction(true)).sum(1)
    return np.where(np.ptp(drawn, axis=1) == 0, 0.0, products)


def _direction(images: np.ndarray) -> np.ndarray:
    particular = images - images.mean(0)
    particular -= particular.mean(1, keepdims=True)
    lengths = np.linalg.norm(particular, axis=1, keepdims=True)
    # Identical images leave only rounding error, which must not be scaled up into a pattern.
    return particular / np.where(lengths <= 1e-10 * np.linalg.norm(images), np.inf, lengths)
