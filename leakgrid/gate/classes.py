"""An average can hide a class that leaks wholly, so each class is held to the membership ceilings too."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from leakgrid.core.metric import Metric
from leakgrid.core.record import Record
from leakgrid.games.membership.groups import FEWEST_IN_GROUP, WORST_GROUP_AUC, highest
from leakgrid.games.membership.metrics import AUC, BY_PERSON, METRICS, PERSON_AUC, TPR_AT_1PCT, OfClass
from leakgrid.games.worst_case.metrics import WORST_AUC, WORST_TPR
from leakgrid.reports.boards import entries_of, grouped
from leakgrid.stats.intervals import Interval

HELD_TO = {each: each for each in (*METRICS, *BY_PERSON.values())} | {WORST_AUC: AUC, WORST_TPR: TPR_AT_1PCT}
"""For a ceiling on each of these, the figure of a class that it limits."""


def above(records: Sequence[Record], metric: Metric, ceilings: Mapping[Metric, float]) -> str | None:
    """The class that is most surely above the ceiling on that metric, or above that on groups, if any."""
    if metric not in HELD_TO:
        return None
    own = WORST_GROUP_AUC in ceilings
    figure, ceiling = HELD_TO[metric], ceilings[metric]
    if own:
        figure, ceiling = PERSON_AUC if metric in BY_PERSON.values() else AUC, ceilings[WORST_GROUP_AUC]
    found = []
    for entry in entries_of(records):
        classes = (each for record in entry.finished for each in _classes(record) if figure.column in each)
        for name, seeds in grouped(classes, lambda each: each["class"]).items():
            value, low, high = map(fmean, zip(*(dict(each)[figure.column] for each in seeds), strict=True))  # type: ignore[call-overload]
            found.append((low, name, entry.attack, Interval(value, low, high)))
    if not found or (worst := max(found))[0] <= ceiling:
        return None
    _, name, attack, interval = worst
    waiver = "" if own else "; to accept that, give the classes a ceiling of their own, on worst_group_auc"
    return (
        f"below the ceiling on average, but in the class {name!r} {attack} finds {figure.column} "
        f"{figure.span(interval)}, surely above {figure.number(ceiling)}{waiver}"
    )


def as_groups(record: Record) -> Record:
    """Where no groups are named, the ceiling on groups is that of the classes."""
    judged = [each["auc"] for each in _classes(record) if each["rows"] >= 2 * FEWEST_IN_GROUP]
    if WORST_GROUP_AUC.column in record.metrics or not judged:
        return record
    return record.model_copy(update={"metrics": record.metrics | WORST_GROUP_AUC.columns(highest(judged))})


def _classes(record: Record) -> list[OfClass]:
    return record.details.get("score", {}).get("by_class", [])
