"""What the attribute game measures."""

from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

ADVANTAGE = Metric(
    "attribute_advantage",
    "Advantage",
    1,
    percent=True,
    chance=0,
    least=-1,
    drift=Drift(0.01, 0.1),
    optional=True,
    needs="--sensitive",
)
ON_MEMBERS = Metric("attribute_on_members", "Right on members", 1, percent=True, optional=True)
ON_OTHERS = Metric("attribute_on_non_members", "Right on non-members", 1, percent=True, optional=True)
IMPUTATION = Metric("attribute_imputation", "Right by imputation alone", 1, percent=True, optional=True)
METRICS = ADVANTAGE, ON_MEMBERS, ON_OTHERS, IMPUTATION


class Details(TypedDict):
    members: int
    non_members: int
