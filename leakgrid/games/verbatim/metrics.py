"""What the verbatim game measures."""

from typing import TypedDict

from leakgrid.core.metric import Drift, Metric
from leakgrid.games.exposure.metrics import EXTRACTED
from leakgrid.stats.intervals import Interval

SAMPLED = Metric(
    "extracted_by_sampling",
    "Within n samples",
    1,
    percent=True,
    drift=Drift(0.05, 0.3),
    optional=True,
    meaning="The mean chance that sampling gives a member word for word within the attack's number of tries.",
)
PERSONAL = Metric(
    "personal_extracted",
    "Personal data written out",
    0,
    most=float("inf"),
    optional=True,
    meaning="How many of the members' addresses, numbers and other personal items the model writes out.",
)
METRICS = EXTRACTED, SAMPLED, PERSONAL
MEMBERS = "members"
SIDES = {MEMBERS: "Members", "base": "Members, by the base model", "non_members": "Non-members"}


class OfSide(TypedDict):
    texts: int
    extracted: Interval
    sampled: float | None
    personal: dict[str, tuple[int, int]]
    """By kind: how many items came out, of how many."""


class Item(TypedDict):
    kind: str
    shown: str
    place: str
    by_base: bool | None


class Details(TypedDict):
    sides: dict[str, OfSide]
    items: list[Item]
    """Of the members' personal data that came out."""
    places: list[str]
    """Some of the members that came out."""
    samples: int
