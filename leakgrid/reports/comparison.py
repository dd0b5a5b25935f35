"""Defenses within a run, or the cells of two runs, compared seed by seed."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import AS_GIVEN, UNDEFENDED, Record
from leakgrid.reports.blocks import Row, Table, Tone
from leakgrid.reports.boards import Entry, entries_of, grouped, paired_difference
from leakgrid.reports.results import Question
from leakgrid.reports.standings import worst_case
from leakgrid.stats.intervals import Interval

MOST_IN_ALL_PAIRS = 6
"""With more defenses, each is compared only with the undefended model and with the next less leaky one."""

Attacked = list[Entry]
"""One model, under each attack of one game."""


def compare_defenses(records: Sequence[Record], questions: Sequence[Question]) -> list[Table]:
    tables = []
    for metric, entries in _by_game(records, questions):
        pairs, best = [], []
        for target, of_target in grouped(entries, lambda entry: entry.target).items():
            models = _leakiest_first(of_target, metric)
            for first, second in _pairs(models):
                names = first[0].defense, second[0].defense
                pairs.append(_row([target, *names], first, second, metric, names))
            best += _trade_offs(models, metric)
        header = ["Target", "Defense", metric.title, "Accuracy", "ε", "Standing"]
        tables += [
            Table(_title(metric, "second minus first"), "", ["Target", "First", "Second", *_CHANGE], pairs),
            Table(f"Best trade-offs of accuracy against {metric.title}", "", header, best),
        ]
    return [table for table in tables if table.rows]


def compare_runs(
    first: Sequence[Record], second: Sequence[Record], questions: Sequence[Question]
) -> list[Table]:
    """Runs with no cell in common are taken as one, so that their defenses are compared."""
    old, new = ({e.records[0].cell: e for e in entries_of(_applicable(run))} for run in (first, second))
    if not old.keys() & new.keys():
        return compare_defenses([*first, *second], questions)
    tables, names = [], ("the first run", "the second run")
    for metric, entries in _by_game([record for record in first if record.cell in new], questions):
        cells = [entry.records[0].cell for entry in entries]
        rows = [_row(cell, [old[cell]], [new[cell]], metric, names) for cell in cells]
        tables.append(Table(_title(metric, "second run minus first"), "", [*_CELL, *_CHANGE], rows))
    alone = [
        Row([*cell, names[cell in new]], "unsure") for cell in old | new if cell not in old or cell not in new
    ]
    return [*tables, Table("Not compared", "", [*_CELL, "Only in"], alone)] if alone else tables


_CELL = ["Target", "Defense", "Attack"]
_CHANGE = ["Leakage", "Accuracy (points)", "Verdict"]


def _title(metric: Metric, order: str) -> str:
    return f"{metric.title}: {order}, paired by seed, with 95% intervals"


def _applicable(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.status != "not_applicable"]


def _by_game(
    records: Sequence[Record], questions: Sequence[Question]
) -> Iterator[tuple[Metric, list[Entry]]]:
    return ((q.metric, entries_of(found)) for q in questions if (found := q.answers(_applicable(records))))


def _leakiest_first(entries: Sequence[Entry], metric: Metric) -> list[Attacked]:
    """But with the undefended model at the start, and the control at the end."""

    def place(model: Attacked) -> tuple[bool, bool, float]:
        worst = worst_case(model, metric.column)
        return (
            worst.defense not in (UNDEFENDED, AS_GIVEN),
            worst.is_control,
            -(worst.mean(metric.column) or 0.0),
        )

    return sorted(grouped(entries, lambda entry: entry.defense).values(), key=place)


def _pairs(models: Sequence[Attacked]) -> list[tuple[Attacked, Attacked]]:
    places = combinations(range(len(models)), 2)
    few = len(models) <= MOST_IN_ALL_PAIRS
    return [(models[i], models[j]) for i, j in places if few or i == 0 or j == i + 1]


def _difference(first: Attacked, second: Attacked, column: str) -> tuple[Interval, Interval | None] | str:
    """Second minus first, in leakage and in accuracy, or why there is none.

    Each side counts by its worst case, over the attacks that both faced.
    """
    if problem := next((entry.problem for entry in (*first, *second) if entry.problem), None):
        return problem
    shared = {entry.attack for entry in first} & {entry.attack for entry in second}
    if not shared:
        return "they faced different attacks"
    old, new = (worst_case([e for e in side if e.attack in shared], column) for side in (first, second))
    if (leakage := paired_difference(new, old, column)) is None:
        return "they have no seed in common"
    if (new if leakage.value <= 0 else old).is_lower_bound(column):
        return "the lower figure is only a lower bound"
    return leakage, paired_difference(new, old, ACCURACY.column)


def _row(
    leading: Sequence[str], first: Attacked, second: Attacked, metric: Metric, names: tuple[str, str]
) -> Row:
    found = _difference(first, second, metric.column)
    if isinstance(found, str):
        return Row([*leading, "n/a", "n/a", f"No verdict: {found}"], "unsure")
    leakage, accuracy = found
    verdict, tone = _verdict(leakage, names)
    return Row([*leading, _show(leakage, metric.decimals + 1), _show(accuracy, 1, 100), verdict], tone)


def _verdict(leakage: Interval, names: tuple[str, str]) -> tuple[str, Tone]:
    if math.isinf(leakage.high):
        return "One seed cannot tell them apart", "unsure"
    if leakage.low <= 0 <= leakage.high:
        return "The data cannot tell them apart", "unsure"
    return f"Less leaks from {names[leakage.value < 0]}", "plain"


def _show(change: Interval | None, decimals: int, factor: int = 1) -> str:
    if change is None:
        return "n/a"
    value, low, high = (f"{factor * figure:+z.{decimals}f}" for figure in change)
    return f"{value} ({low} to {high})" if math.isfinite(change.high) else value


def _trade_offs(models: Sequence[Attacked], metric: Metric) -> list[Row]:
    """A defense is outdone by one that is no worse on average in both respects, and clearly better in one."""
    models = [model for model in models if not model[0].is_control]
    attacks = {entry.attack for model in models for entry in model}

    def outdoes(other: Attacked, model: Attacked) -> bool:
        found = _difference(model, other, metric.column)
        if isinstance(found, str) or found[1] is None or len(other) < len(attacks):
            return False
        leakage, accuracy = found[0], found[1]
        return leakage.value <= 0 <= accuracy.value and (leakage.high < 0 or accuracy.low > 0)

    def standing(model: Attacked) -> tuple[str, Tone]:
        if problem := next((entry.problem for entry in model if entry.problem), None):
            return f"No verdict: {problem}", "unsure"
        if better := next((other for other in models if outdoes(other, model)), None):
            return f"Outdone by {better[0].defense}", "plain"
        if len(model) < len(attacks):
            return "No verdict: it did not face every attack", "unsure"
        if min(len(entry.finished) for entry in model) == 1:
            return "No verdict from one seed", "unsure"
        return "Among the best: none is clearly better", "good"

    rows = []
    for model in models if len(models) > 1 else []:
        worst, (verdict, tone) = worst_case(model, metric.column), standing(model)
        figures = worst.show(metric), worst.show(ACCURACY), worst.epsilon
        rows.append(Row([worst.target, worst.defense, *figures, verdict], tone))
    return rows
