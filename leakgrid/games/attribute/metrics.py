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
    meaning="How much more often the attacker guesses the hidden column right for people in the training "
    "data than for others. With no leak it is 0.",
    no_leak=0,
    remedy="Drop the column from the model's inputs, or make the model overfit less.",
)
ON_MEMBERS = Metric(
    "attribute_on_members",
    "Right on members",
    1,
    percent=True,
    optional=True,
    meaning="How often the attacker guesses the hidden column right for people in the training data.",
)
ON_OTHERS = Metric(
    "attribute_on_non_members",
    "Right on non-members",
    1,
    percent=True,
    optional=True,
    meaning="How often the attacker guesses the hidden column right for other people.",
)
IMPUTATION = Metric(
    "attribute_imputation",
    "Right by imputation alone",
    1,
    percent=True,
    optional=True,
    meaning="How often the hidden column is guessed right from the other columns, with no model.",
)
METRICS = ADVANTAGE, ON_MEMBERS, ON_OTHERS, IMPUTATION


class Details(TypedDict):
    members: int
    non_members: int
