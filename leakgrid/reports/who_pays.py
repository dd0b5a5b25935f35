"""Whom a defense costs: each class's recall, and each group's accuracy and leakage, beside no defense."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from leakgrid.core.metric import ACCURACY
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.core.utility import CLASS, accuracies
from leakgrid.reports.blocks import Row, Section, Table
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

    def show(self) -> str:
        return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*self.points)


def changes(defended: Sequence[Record], undefended: Sequence[Record]) -> list[Change]:
    """The greatest loss first. Each side's records must be of models that were trained on the same rows."""
    after, before = _accuracies(defended), _accuracies(undefended)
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


def section(results: Results) -> Section | None:
    by_model = grouped(results.trained().records, lambda record: record.model)
    pairs = [
        (records, by_model[target, UNDEFENDED])
        for (target, defense), records in by_model.items()
        if defense != UNDEFENDED and not records[0].is_control and (target, UNDEFENDED) in by_model
    ]
    questions = [q for q in results.questions if any(map(q.by_group, results.records))]
    of_classes, of_groups = [], []
    for defended, undefended in pairs:
        found = changes(to_release(defended), to_release(undefended))
        of_classes += [_row(defended[0], each) for each in found if each.key[0] == CLASS][:MOST_SHOWN]
        sides = [[_leakage(side, question) for side in (undefended, defended)] for question in questions]
        for each in [each for each in found if each.key[0] != CLASS][:MOST_SHOWN]:
            leaks = (
                question.metric.span(side[each.key]) if each.key in side else "too small to judge"
                for question, both in zip(questions, sides, strict=True)
                for side in both
            )
            of_groups.append(_row(defended[0], each, *leaks))
    note = f"The greatest loss first, and at most {MOST_SHOWN} for each defense. Brackets hold 95% intervals."
    leading, change = ["Target", "Defense"], ["Undefended", "Defended", "Change in points"]
    leakage = [f"{q.metric.title}, {side}" for q in questions for side in ("undefended", "defended")]
    return Section.of(
        "Who pays for a defense?",
        "A small cost in accuracy can hide a large one for a small class or group.",
        Table(
            "Recall of each class",
            f"{note} recall.csv has all.",
            [*leading, "Class", "Rows", *change],
            of_classes,
        ),
        Table(
            "Accuracy and leakage of each group",
            note,
            [*leading, "Group", "Rows", *change, *leakage],
            of_groups,
        ),
    )


def _row(record: Record, change: Change, *more: str) -> Row:
    name = change.key[1] if change.key[0] == CLASS else change.name
    figures = ACCURACY.span(change.before), ACCURACY.span(change.after), change.show()
    return Row(
        [*record.model, name, f"{change.rows:,}", *figures, *more],
        "bad" if change.points.high < 0 else "plain",
    )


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
