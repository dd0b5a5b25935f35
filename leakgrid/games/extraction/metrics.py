"""What the extraction game measures."""

import math
from functools import partial
from typing import Any, TypedDict

from leakgrid.core.metric import Drift, Metric

AGREEMENT_GOAL, KAPPA_GOAL = 0.9, 0.8
"""Query cost is the number of queries that a copy needs for both. Agreement alone can come for nothing."""

REMEDY = "Limit the queries that each user may send. An output defense only makes a copy cost more queries."
_of_copy = partial(Metric, chance=0, drift=Drift(0.01, 0.2), optional=True, attack="knockoff", remedy=REMEDY)
AGREEMENT = _of_copy(
    "copy_agreement",
    "Copy agreement",
    1,
    percent=True,
    meaning="The share of real rows on which the attacker's copy gives the model's own label.",
)
KAPPA = _of_copy(
    "copy_kappa",
    "Copy kappa",
    3,
    least=-1,
    meaning="The copy's agreement with the model beyond what chance gives, from 0 (none) to 1 (always).",
)
ACCURACY = _of_copy(
    "copy_accuracy",
    "Copy accuracy",
    1,
    percent=True,
    meaning="The share of real rows that the attacker's copy labels correctly. Near the model's own "
    "accuracy, the copy can replace it.",
    by_chance="copy_accuracy_by_chance",
    follows_accuracy=True,
)
COST = Metric(
    "queries_to_copy",
    f"Queries to {AGREEMENT_GOAL:.0%} agreement",
    0,
    most=math.inf,
    optional=True,
    meaning="The queries that the attacker needed for a close copy. More is safer.",
)
FIDELITY = Metric(
    "fidelity",
    "Fidelity",
    meaning="How closely GAMIN's surrogate imitates the model's scores on random noise, from 0 to 1. It "
    "predicts leakage poorly.",
)
M_GLOBAL = Metric(
    "m_global",
    "M-global",
    3,
    lower_is_worse=True,
    meaning="How far GAMIN's training was from converging at its best checkpoint. Lower is closer. It "
    "predicts leakage poorly.",
)
METRICS = AGREEMENT, KAPPA, ACCURACY, COST

COST_IS_UPPER_BOUND = f"{COST.column}_is_upper_bound"
"""The column that says that the first copy was good enough already."""


class Details(TypedDict):
    """The names say "copy", since other games' details may hold these too."""

    copy_agreement_curve: list[tuple[int, float]]
    copy_kappa_curve: list[tuple[int, float]]
    copy_warning: dict[str, Any] | None
    """A stored `Notice`."""
    copy_answers_vary: bool
    """The output defenses answered the same row in two ways."""
