"""What the membership game measures, and how it grades an attack's scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict, cast

import numpy as np

from leakgrid.core.metric import Drift, Metric
from leakgrid.games.membership.groups import OfGroup
from leakgrid.stats.intervals import Interval, effective_count, person_means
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
TPR_AT_01PCT = replace(
    TPR_AT_1PCT,
    column="tpr_at_01pct",
    title="Found at 0.1% false",
    meaning=TPR_AT_1PCT.meaning.replace("1%", "0.1%"),
)
METRICS = AUC, TPR_AT_1PCT, TPR_AT_01PCT
PERSON_AUC = replace(
    AUC,
    column="person_auc",
    title="AUC by person",
    optional=True,
    needs="--person",
    meaning="How often the attacker ranks a person whose rows trained the model above one whose rows did "
    "not, by the mean score of their rows.",
)
PERSON_TPR_AT_1PCT = replace(
    TPR_AT_1PCT,
    column="person_tpr_at_1pct",
    title="People found at 1% false",
    optional=True,
    needs="--person",
    meaning="The share of the people in the training data that the attacker identifies while wrongly "
    "accusing 1% of other people.",
)
BY_PERSON = {AUC: PERSON_AUC, TPR_AT_1PCT: PERSON_TPR_AT_1PCT}
FALSE_RATES = {TPR_AT_1PCT: 0.01, TPR_AT_01PCT: 0.001}
MOST_EXPOSED = 10

OfClass = TypedDict(
    "OfClass", {"class": str, "rows": int, "auc": Interval, "tpr_at_1pct": Interval, "tpr_at_01pct": Interval}
)
"""Its intervals hold for all the classes at once. With people, it has their figures too."""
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
    persons: NotRequired[tuple[int, int]]
    """How many people the members and the non-members are."""
    independent: NotRequired[tuple[int, int]]
    """How many independent rows theirs are worth."""
    groups: NotRequired[list[OfGroup]]
    people: NotRequired[str]
    """A digest of the rows' labels and sides, by which two audits are known to be of the same rows."""
    repeats: NotRequired[float | None]
    control: NotRequired[dict[str, Interval]]
    """By metric, what the attack finds in reference models that take the model's place."""


def figures_of(
    scores: np.ndarray, members: np.ndarray, persons: np.ndarray | None, confidence: float = 0.95
) -> dict[Metric, Interval]:
    """With intervals over the rows, or over the people if they are known."""
    roc = Roc(scores, members, persons)
    figures = {AUC: roc.auc(confidence)}
    figures |= {metric: roc.tpr_at(rate, confidence) for metric, rate in FALSE_RATES.items()}
    if persons is not None:
        # Rounded, so that people whose rows all tie do not differ by how many rows they have.
        means = person_means(scores, persons).round(12)
        found = figures_of(means, person_means(members, persons) > 0, None, confidence)
        figures |= {of_people: found[metric] for metric, of_people in BY_PERSON.items()}
    return figures


def _rows_by_class(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """Each of several labels is the class of the rows that have it. Values are no classes."""
    if labels.ndim > 1:
        return [np.flatnonzero(has) for has in labels.T] if labels.dtype == bool else []
    ends = np.bincount(labels, minlength=classes).cumsum()
    return np.split(labels.argsort(kind="stable"), ends) if classes > 1 else []


def grade(
    scores: np.ndarray,
    members: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    persons: np.ndarray | None = None,
) -> tuple[dict[Metric, Interval], Details]:
    roc = Roc(scores, members)
    highest = np.flatnonzero(members)[np.argsort(-scores[members], kind="stable")[:MOST_EXPOSED]]
    most_exposed: list[Exposed] = [
        {
            "row": int(row),
            "place": str(row),
            "class": classes[labels[row]] if labels.ndim == 1 else "",
            "score": float(scores[row]),
            "non_members_above": int((scores[~members] >= scores[row]).sum()),
        }
        for row in highest
    ]
    named = zip(classes, _rows_by_class(labels, len(classes)), strict=False)
    judged, by_class = [(name, rows) for name, rows in named if 0 < members[rows].sum() < len(rows)], []
    for name, rows in judged:
        confidence = 1 - 0.05 / len(judged)  # Bonferroni's correction.
        own = figures_of(scores[rows], members[rows], None if persons is None else persons[rows], confidence)
        by_class.append({"class": name, "rows": len(rows)} | {m.column: value for m, value in own.items()})
    details = Details(
        members=roc.members,
        non_members=roc.non_members,
        roc=roc.log_curve(),
        hidden_by_ties=[m.column for m, rate in FALSE_RATES.items() if roc.hidden_by_ties(rate) > 2 * rate],
        by_class=cast(list[OfClass], by_class),
        most_exposed=most_exposed,
        above_all=int((scores[members] > scores[~members].max()).sum()),
    )
    if persons is not None:
        details["persons"] = len(set(persons[members])), len(set(persons[~members]))
        details["independent"] = effective_count(members, persons), effective_count(~members, persons)
    return figures_of(scores, members, persons), details
