"""What the attribute game measures."""

from functools import partial
from typing import TypedDict

from leakgrid.core.metric import Drift, Metric

_share = partial(Metric, decimals=1, percent=True, optional=True)
ADVANTAGE = _share(
    "attribute_advantage",
    "Advantage",
    chance=0,
    least=-1,
    drift=Drift(0.01, 0.1),
    needs="--sensitive",
    meaning="How much more often the attacker guesses the hidden column right for people in the training "
    "data than for others. With no leak it is 0.",
    no_leak=0,
    remedy="Drop the column from the model's inputs, or make the model overfit less.",
)
ON_MEMBERS = _share(
    "attribute_on_members",
    "Right on members",
    meaning="How often the attacker guesses the hidden column right for people in the training data.",
)
ON_OTHERS = _share(
    "attribute_on_non_members",
    "Right on non-members",
    meaning="How often the attacker guesses the hidden column right for other people.",
)
IMPUTATION = _share(
    "attribute_imputation",
    "Right by imputation alone",
    meaning="How often the hidden column is guessed right from the other columns, with no model.",
)
METRICS = ADVANTAGE, ON_MEMBERS, ON_OTHERS, IMPUTATION


class Details(TypedDict):
    members: int
    non_members: int
