"""Bisection, for bounds that are defined by a test."""

from collections.abc import Callable


def greatest(holds: Callable[[float], bool], tolerance: float = 1e-8) -> float:
    """The greatest value for which a claim holds that gets harder as the value grows, or 0 if for none.

    >>> round(greatest(lambda value: value**2 < 9), 6)
    3.0
    """
    low, high = 0.0, 1.0
    if not holds(low):
        return 0.0
    while holds(high):
        low, high = high, 2 * high
    while high - low > tolerance * max(1.0, low):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
