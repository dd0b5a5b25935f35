"""What the one-run game measures."""

import math
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

EPSILON_LOWER = Metric(
    "epsilon_lower",
    "Measured ε",
    chance=0,
    most=math.inf,
    drift=Drift(0.1, 1.0),
    proven=True,
    meaning="The true ε is at least this, with 95% confidence. It can refute a claimed ε, but never "
    "confirm one.",
    attack="one-run",
    remedy="Train with DP-SGD, or lower its ε.",
)
EPSILON_GAUSSIAN = Metric(
    "epsilon_gaussian",
    "If Gaussian",
    most=math.inf,
    optional=True,
    meaning="A tighter bound on ε that holds only for Gaussian noise, so it refutes nothing.",
)
EPSILON_POWER = Metric(
    "epsilon_power",
    "Power",
    most=math.inf,
    optional=True,
    meaning="The ε that the same audit shows on a model that is not private. It cannot test a higher claim.",
)


class Details(TypedDict):
    correct: int
    guesses: int
    ceiling: float
    """What every guess right would have shown."""
    power: float
