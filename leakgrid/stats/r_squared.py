"""How much of a target's variance a regressor explains."""

import numpy as np
from numpy.typing import ArrayLike


def r_squared(values: ArrayLike, targets: ArrayLike) -> np.ndarray:
    """For each output, from arrays shaped (rows, outputs). A constant target gives 0.

    >>> r_squared([[1.0], [2.0], [4.0]], [[1.0], [2.0], [3.0]]).tolist()
    [0.5]
    """
    truth = np.asarray(targets, np.float64)
    errors, spread = np.square(np.asarray(values) - truth).mean(0), truth.var(0)
    return 1 - np.divide(errors, spread, out=np.ones_like(spread), where=spread > 0)
