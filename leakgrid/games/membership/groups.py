"""Who is at risk: each group's figures, with intervals that hold for all the groups at once."""

from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from leakgrid.core.data import Grouping
from leakgrid.core.metric import Drift, Metric
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import Roc

FEWEST_IN_GROUP = 20
"""Of members, and of non-members."""
WORST_GROUP_AUC = Metric(
    "worst_group_auc",
    "Worst group's AUC",
    3,
    chance=0.5,
    drift=Drift(0.02, 0.2),
    optional=True,
    needs="--group",
    meaning="The AUC within the group that leaks most, of the groups that were named.",
    attack="lira",
)


class OfGroup(TypedDict):
    column: str
    value: str
    members: int
    non_members: int
    auc: NotRequired[Interval]
    """A group that is too small to judge has no figures."""
    tpr_at_1pct: NotRequired[Interval]


def by_group(
    scores: np.ndarray,
    members: np.ndarray,
    groupings: Sequence[Grouping],
    rows: np.ndarray,
    persons: np.ndarray | None = None,
) -> list[OfGroup]:
    """`rows` are the candidates that have scores."""
    found, curves = list[OfGroup](), {}
    for grouping in groupings:
        codes = grouping.codes[rows]
        ends = np.bincount(codes, minlength=len(grouping.values)).cumsum()
        for value, group in zip(grouping.values, np.split(codes.argsort(), ends), strict=False):
            inside, outside = int(members[group].sum()), int((~members[group]).sum())
            if min(inside, outside) >= FEWEST_IN_GROUP:
                people = None if persons is None else persons[group]
                curves[len(found)] = Roc(scores[group], members[group], people)
            found.append(OfGroup(column=grouping.column, value=value, members=inside, non_members=outside))
    for place, roc in curves.items():
        confidence = 1 - 0.05 / len(curves)  # Bonferroni's correction.
        found[place] |= {"auc": roc.auc(confidence), "tpr_at_1pct": roc.tpr_at(0.01, confidence)}
    return found


def worst_group(groups: Sequence[OfGroup]) -> dict[Metric, Interval]:
    judged = [group["auc"] for group in groups if "auc" in group]
    return {WORST_GROUP_AUC: highest(judged) if judged else Interval(0.5, 0, 1)} if groups else {}


def highest(intervals: Iterable[Interval]) -> Interval:
    """The highest of several figures, whose intervals must hold all together."""
    return Interval(*map(max, zip(*intervals, strict=True)))


def too_small(group: OfGroup) -> str:
    return (
        f"too small to judge: {FEWEST_IN_GROUP} members and as many non-members are needed, "
        f"and it has {group['members']:,} and {group['non_members']:,}"
    )
