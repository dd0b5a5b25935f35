"""Whom a defense costs: each class's recall, and each group's accuracy and leakage, beside no defense."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.core.utility import CLASS, accuracies
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.boards import grouped
from leakgrid.reports.results import Question, Results, Sheet
from leakgrid.stats.intervals import Interval, difference_interval, widest

MOST_SHOWN = 12
"""Of the classes, and of the groups, of one defense."""
FEWEST_ROWS = 20
"""A smaller class or group loses most only if its loss is beyond noise."""

Key = tuple[str, str]
"""A column and a value."""


class Change(NamedTuple):
    key: Key
    rows: int
    before: Interval
    after: Interval

    @property
    def points(self) -> Interval:
        """Cautious, since both models were asked about the same rows."""
        return Interval(*(100 * each for each in difference_interval(self.after, self.before)))

    @property
    def name(self) -> str:
        column, value = self.key
        return f"class {value}" if column == CLASS else f"{column} = {value}"

    def show(self, gap: str = " ") -> str:
        value, low, high = (f"{each:+z.1f}" for each in self.points)
        return f"{value}{gap}({low} to {high})"


def changes(defended: Sequence[Record], undefended: Sequence[Record]) -> list[Change]:
    """The greatest loss first. `defended` are of one model, and so are those that it is set against."""
    trainings = {str(record.training) for record in defended}
    alike = [record for record in undefended if str(record.training) in trainings]
    after, before = _accuracies(defended), _accuracies(alike)
    found = [
        Change(key, rows, before[key][1], right) for key, (rows, right) in after.items() if key in before
    ]
    return sorted(found, key=lambda change: change.points.value)


def loses_most(defended: Sequence[Record], undefended: Sequence[Record]) -> str:
    told = (
        each for each in changes(defended, undefended) if each.rows >= FEWEST_ROWS or each.points.high < 0
    )
    if (worst := next(told, None)) is None:
        return ""
    return f"{worst.name}: {worst.show()} points" if worst.points.value < 0 else "none loses"


def to_release(records: Iterable[Record]) -> list[Record]:
    """Of one target and defense, the records of the model that saw the most rows and no canaries."""
    finished = [record for record in records if record.status == "ok"]
    ranks = [record.training.rank if record.training else (True, True) for record in finished]
    return [record for record, rank in zip(finished, ranks, strict=True) if rank == max(ranks)]


def section(results: Results) -> Section:
    by_model = grouped(results.trained().records, lambda record: record.model)
    questions = [q for q in results.questions if any(map(q.by_group, results.records))]
    of_classes, of_groups = [], []
    trainings: dict[str, None] = {}
    for (target, defense), defended in by_model.items():
        undefended = by_model.get((target, UNDEFENDED), [])
        if defense == UNDEFENDED or defended[0].is_control:
            continue
        own = to_release(defended)
        found = changes(own, undefended)
        trainings |= dict.fromkeys(str(record.training) for record in own if found)
        of_classes += [_row(own[0], each) for each in found if each.key[0] == CLASS][:MOST_SHOWN]
        sides = [(q.metric, _leakage(side, q)) for q in questions for side in (undefended, defended)]
        for each in [each for each in found if each.key[0] != CLASS][:MOST_SHOWN]:
            leaks = (_span(metric, side.get(each.key)) for metric, side in sides)
            of_groups.append(_row(own[0], each, *leaks))
    note = f"The greatest loss first, and at most {MOST_SHOWN} for each defense. Brackets hold 95% intervals."
    figures = ["Rows", "Undefended", "Defended", "Change in points"]
    leakage = [f"{q.metric.title}, {side}" for q in questions for side in ("undefended", "defended")]
    headers = ["Target", "Defense", "Class", *figures], ["Target", "Defense", "Group", *figures, *leakage]
    return Section.of(
        "Who pays for a defense?",
        "A small cost in accuracy can hide a large one for a small class or group. These accuracies are of "
        f"the models that would be released, which trained on {' or on '.join(trainings)}.",
        Table("Recall of each class", f"{note} recall.csv has them all.", headers[0], of_classes),
        Table("Accuracy and leakage of each group", note, headers[1], of_groups),
    )


def _row(record: Record, change: Change, *more: str) -> Row:
    name = change.key[1] if change.key[0] == CLASS else change.name
    figures = _span(ACCURACY, change.before), _span(ACCURACY, change.after), change.show("\n")
    tone: Tone = "bad" if change.points.high < 0 else "plain"
    return Row([*record.model, name, f"{change.rows:,}", *figures, *more], tone)


def _span(metric: Metric, interval: Interval | None) -> str:
    return metric.span(interval).replace(" (", "\n(") if interval else "too small to judge"


def _accuracies(records: Sequence[Record]) -> dict[Key, tuple[int, Interval]]:
    """Over the seeds. The attacks of one seed share its model."""
    seeds = [accuracies(record) for record in {record.seed: record for record in records}.values()]
    by_key = grouped((pair for seed in seeds for pair in seed.items()), lambda pair: pair[0])
    return {
        key: (pairs[0][1].rows, widest([right.interval for _, right in pairs]))
        for key, pairs in by_key.items()
    }


def _leakage(records: Sequence[Record], question: Question) -> dict[Key, Interval]:
    """Each group by the attack that did best on it."""
    found = [
        (key, record.attack, leak) for record in records for key, leak in question.by_group(record).items()
    ]
    by_attack = [
        (key, widest([each[2] for each in seeds]))
        for (key, _), seeds in grouped(found, lambda f: f[:2]).items()
    ]
    return dict(sorted(by_attack, key=lambda pair: pair[1].value))


def _recalls(records: Sequence[Record]) -> Iterator[list]:
    for (target, defense), of_model in grouped(records, lambda record: record.model).items():
        for (column, value), (rows, recall) in _accuracies(to_release(of_model)).items():
            yield from [[target, defense, value, *recall, rows]] * (column == CLASS)


def _recall_frame(results: Results) -> pd.DataFrame | None:
    rows = list(_recalls(results.records))
    return (
        pd.DataFrame(rows, columns=[*RECALL.leading, "recall_low", "recall_high", "rows"]) if rows else None
    )


RECALL = Sheet("recall.csv", ("target", "defense", "class", "recall"), _recall_frame)
