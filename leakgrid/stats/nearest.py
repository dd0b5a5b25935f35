"""Is a reconstruction nearer to a training row than to an unseen row of the same class?"""

import numpy as np
from numpy.typing import ArrayLike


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
