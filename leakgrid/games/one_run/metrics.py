"""What the one-run game measures."""

import math
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

EPSILON_LOWER = Metric(
    "epsilon_lower", "Measured ε", chance=0, most=math.inf, drift=Drift(0.1, 1.0), proven=True
)
EPSILON_GAUSSIAN = Metric("epsilon_gaussian", "If Gaussian", most=math.inf, optional=True)
"""It takes no ceiling: for another trade-off curve it may exceed the true epsilon."""
EPSILON_POWER = Metric("epsilon_power", "Power", most=math.inf, optional=True)
"""What the same audit shows with no defense, or with no noise. It cannot be trusted to refute more."""


class Details(TypedDict):
    correct: int
    guesses: int
    ceiling: float
    """What every guess right would have shown."""
