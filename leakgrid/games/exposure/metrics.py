"""What the exposure game measures."""

import math
from dataclasses import dataclass
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

EXPOSURE = Metric(
    "exposure",
    "Exposure (bits)",
    1,
    chance=0,
    most=math.inf,
    drift=Drift(0.5, 5.0),
    meaning="How much easier training made it to guess a planted secret. Each bit halves the guesses "
    "needed, and chance gives about 1.4.",
    no_leak=1 / math.log(2),
    attack="exposure",
    remedy="Remove secrets and repeated texts from the training data, or train with differential privacy.",
)
EXTRACTED = Metric(
    "extracted",
    "Extracted",
    0,
    percent=True,
    chance=0,
    drift=Drift(0.15, 0.5),
    optional=True,
    meaning="The share of training texts that the model completes word for word, or of planted secrets "
    "that a search finds.",
    controls=("extracted_base", "extracted_non_members"),
    attack="verbatim",
    remedy="Remove repeated texts and personal data, train for fewer epochs, or use differential privacy.",
)
COST = Metric(
    "queries_to_extract",
    "Queries to extract",
    0,
    most=math.inf,
    optional=True,
    meaning="The fewest queries after which a search had found a planted secret. More is safer.",
)


class Find(TypedDict):
    guess: int
    queries: int


@dataclass(frozen=True)
class Figure:
    exposure: float
    method: str
    rank: int | None = None
    lower_bound: bool = False
    extrapolated: float | None = None
    """The skew-normal estimate, wherever a law was fitted; the next two are the test of that fit."""
    fit_distance: float | None = None
    fit_p_value: float | None = None


@dataclass(frozen=True, kw_only=True)
class Secret(Figure):
    """One canary or control. A record's details hold the fields of each, under "secrets"."""

    insertions: int
    found: dict[str, Find]
    """By search."""
