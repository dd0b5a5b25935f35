"""What the membership game measures, and how it grades an attack's scores."""

from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from leakgrid.core.metric import Drift, Metric
from leakgrid.games.membership.groups import OfGroup
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import Roc

AUC = Metric(
    "auc",
    "AUC",
    3,
    chance=0.5,
    drift=Drift(0.005, 0.1),
    meaning="How often the attacker ranks a row that trained the model above one that did not. A coin "
    "toss gives 0.5, and always being right gives 1.",
    no_leak=0.5,
    attack="lira",
    remedy="Make the model overfit less, with more rows, a simpler model or fewer epochs, or train it "
    "with differential privacy.",
)
TPR_AT_1PCT = Metric(
    "tpr_at_1pct",
    "Found at 1% false",
    1,
    percent=True,
    chance=0,
    drift=Drift(0.02, 0.2),
    meaning="The share of training rows that the attacker identifies while wrongly accusing 1% of other "
    "rows. Chance gives 1%.",
    attack="lira",
)
TPR_AT_01PCT = Metric(
    "tpr_at_01pct",
    "Found at 0.1% false",
    1,
    percent=True,
    chance=0,
    drift=Drift(0.02, 0.2),
    meaning="The share of training rows that the attacker identifies while wrongly accusing 0.1% of other"
    " rows. Chance gives 0.1%.",
    attack="lira",
)
METRICS = AUC, TPR_AT_1PCT, TPR_AT_01PCT
FALSE_POSITIVE_RATES = {TPR_AT_1PCT: 0.01, TPR_AT_01PCT: 0.001}
MOST_EXPOSED = 10

OfClass = TypedDict("OfClass", {"class": str, "rows": int, "auc": Interval, "tpr_at_1pct": Interval})
Exposed = TypedDict(
    "Exposed", {"row": int, "place": str, "class": str, "score": float, "non_members_above": int}
)


class Details(TypedDict):
    members: int
    non_members: int
    roc: list[tuple[float, float]]
    hidden_by_ties: list[str]
    by_class: list[OfClass]
    most_exposed: list[Exposed]
    above_all: int
    """Members who score above every non-member."""
    groups: NotRequired[list[OfGroup]]
    people: NotRequired[str]
    """A digest of the rows' labels and sides, by which two audits are known to be of the same rows."""
    repeats: NotRequired[float | None]
    control: NotRequired[dict[str, Interval]]
    """By metric, what the attack finds in reference models that take the model's place."""


def figures_of(roc: Roc) -> dict[Metric, Interval]:
    """With 95% intervals over the rows."""
    return {AUC: roc.auc()} | {metric: roc.tpr_at(rate) for metric, rate in FALSE_POSITIVE_RATES.items()}


def grade(
    scores: np.ndarray,
    members: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    where: Callable[[int], str] = str,
) -> tuple[dict[Metric, Interval], Details]:
    roc, by_class = Roc(scores, members), list[OfClass]()
    if labels.ndim > 1:  # Values, or several labels, are no classes.
        labels, classes = np.zeros(len(labels), np.int64), [""]
    groups = np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=len(classes)).cumsum())
    for name, rows in zip(classes, groups, strict=False):
        if len(classes) > 1 and 0 < members[rows].sum() < len(rows):
            part = Roc(scores[rows], members[rows])
            by_class.append(
                {"class": name, "rows": len(rows), "auc": part.auc(), "tpr_at_1pct": part.tpr_at(0.01)}
            )
    highest = np.flatnonzero(members)[np.argsort(-scores[members], kind="stable")[:MOST_EXPOSED]]
    most_exposed: list[Exposed] = [
        {
            "row": int(row),
            "place": where(int(row)),
            "class": classes[labels[row]],
            "score": float(scores[row]),
            "non_members_above": int((scores[~members] >= scores[row]).sum()),
        }
        for row in highest
    ]
    return figures_of(roc), Details(
        members=roc.members,
        non_members=roc.non_members,
        roc=roc.log_curve(),
        hidden_by_ties=[
            m.column for m, rate in FALSE_POSITIVE_RATES.items() if roc.hidden_by_ties(rate) > 2 * rate
        ],
        by_class=by_class,
        most_exposed=most_exposed,
        above_all=int((scores[members] > scores[~members].max()).sum()),
    )
