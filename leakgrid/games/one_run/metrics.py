"""What the one-run game measures."""

import math
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

EPSILON_LOWER = Metric(
    "epsilon_lower", "Measured ε", chance=0, most=math.inf, drift=Drift(0.1, 1.0), proven=True
)


class Details(TypedDict):
    correct: int
    guesses: int
    ceiling: float
    """What every guess right would have shown."""
