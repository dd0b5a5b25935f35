"""What the exposure game measures."""

import math
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

EXPOSURE = Metric("exposure", "Exposure (bits)", 1, chance=0, most=math.inf, drift=Drift(0.5, 5.0))
EXTRACTED = Metric("extracted", "Extracted", 0, percent=True, drift=Drift(0.15, 0.5), optional=True)


class Find(TypedDict):
    guess: int
    queries: int


class Secret(TypedDict):
    """One canary or control, with the fields of its `ranking.Figure`."""

    insertions: int
    exposure: float
    method: str
    rank: int | None
    lower_bound: bool
    extrapolated: float | None
    fit_distance: float
    fit_p_value: float
    found: dict[str, Find]
    """By search."""


class Details(TypedDict):
    secrets: list[Secret]
