"""Rows of one person are not independent. `persons` holds a number for each row's person, or is None."""

import numpy as np
from numpy.typing import ArrayLike


def effective_count(rows: np.ndarray, persons: ArrayLike | None) -> int:
    """How many independent rows the marked ones are worth, if a person's rows are all alike (Kish, 1965).

    >>> effective_count(np.array([True] * 6), [7, 7, 7, 8, 8, 8]), effective_count(np.array([True] * 6), None)
    (2, 6)
    """
    if persons is None or not rows.any():
        return int(rows.sum())
    sizes = np.unique(np.asarray(persons)[rows], return_counts=True)[1].astype(np.float64)
    return round(sizes.sum() ** 2 / (sizes**2).sum())


def person_means(values: ArrayLike, persons: ArrayLike) -> np.ndarray:
    """In the order of the persons' numbers."""
    codes = np.unique(np.asarray(persons), return_inverse=True)[1]
    return np.bincount(codes, np.asarray(values, np.float64)) / np.bincount(codes)
