"""Defenses within a run, or the cells of two runs, compared seed by seed or row by row."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import AS_GIVEN, UNDEFENDED, Record
from leakgrid.reports.blocks import Row, Table, Tone
from leakgrid.reports.boards import Entry, applicable, entries_of, first_problem, grouped, paired_difference
from leakgrid.reports.results import Question
from leakgrid.reports.standings import above_control, baseline_of, is_negligible, worst_case
from leakgrid.stats.intervals import Interval, difference_interval
from leakgrid.utils.errors import InputError

MOST_IN_ALL_PAIRS = 6
"""With more defenses, each is compared only with the undefended model and with the next less leaky one."""

_CELL = ["Target", "Defense", "Attack"]

Names = tuple[str, str]
Attacked = list[Entry]
"""One model, under each attack of one game."""


def compare_defenses(records: Sequence[Record], questions: Sequence[Question]) -> list[Table]:
    tables = []
    for question, entries in _by_game(records, questions):
        metric = question.metric
        pairs, best = [], []
        for target, of_target in grouped(entries, lambda entry: entry.target).items():
            models = _leakiest_first(of_target, metric)
            for first, second in _pairs(models):
                names = first[0].defense, second[0].defense
                pairs.append(_row([target, *names], first, second, question, names))
            best += _trade_offs(models, question)
        header = ["Target", "Defense", metric.title, entries[0].utility.title, "ε", "Standing"]
        title, change = _title(metric, "second minus first", entries), _change(entries)
        utility = entries[0].utility.title.replace("Accuracy", "accuracy")
        tables.append(Table(title, "", ["Target", "First", "Second", *change], pairs))
        tables.append(Table(f"Best trade-offs of {utility} against {metric.title}", "", header, best))
    return [table for table in tables if table.rows]


def compare_runs(first: list[Record], second: list[Record], questions: Sequence[Question]) -> list[Table]:
    """Runs with no cell in common are taken as one, so that their defenses are compared."""
    refuse_other_protocols([*first, *second])
    if len({r.target for r in first}) == len({r.target for r in second}) == 1 and first[0].is_given:
        # Two audits are of two models, whatever their names.
        name = " against ".join(dict.fromkeys([first[0].target, second[0].target]))
        first, second = ([r.model_copy(update={"target": name}) for r in run] for run in (first, second))
    old, new = ({e.cell: e for e in entries_of(applicable(run))} for run in (first, second))
    if not old.keys() & new.keys():
        return compare_defenses([*first, *second], questions)
    tables, names = [], ("the first run", "the second run")
    for question, entries in _by_game([record for record in first if record.cell in new], questions):
        rows = []
        for model, cells in grouped((entry.cell for entry in entries), lambda cell: cell[:2]).items():
            rows += [_row(cell, [old[cell]], [new[cell]], question, names) for cell in cells]
            if len(cells) > 1 and old[cells[0]].is_given:
                before, after = ([run[cell] for cell in cells] for run in (old, new))
                rows.append(_row([*model, "the worst on each"], before, after, question, names))
        title = _title(question.metric, "second run minus first", entries)
        tables.append(Table(title, "", [*_CELL, *_change(entries)], rows))
    unpaired = [cell for cell in old | new if cell not in old or cell not in new]
    alone = [Row([*cell, names[cell in new]], "unsure") for cell in unpaired]
    return [*tables, Table("Not compared", "", [*_CELL, "Only in"], alone)] if alone else tables


def refuse_other_protocols(records: Sequence[Record]) -> None:
    if len(protocols := sorted({record.protocol for record in records} - {""})) > 1:
        raise InputError(f"figures of different protocols cannot be compared: {' and '.join(protocols)}")


def _change(entries: Sequence[Entry]) -> list[str]:
    return ["Leakage", "Accuracy (points)" if entries[0].utility == ACCURACY else "R²", "Verdict"]


def _title(metric: Metric, order: str, entries: Sequence[Entry]) -> str:
    pairing = "over the rows" if all(entry.is_given for entry in entries) else "paired by seed"
    return f"{metric.title}: {order}, {pairing}, with 95% intervals"


def _by_game(records: Sequence[Record], questions: Sequence[Question]) -> list[tuple[Question, list[Entry]]]:
    return [(q, entries_of(found)) for q in questions if (found := q.answers(applicable(records)))]


def _leakiest_first(entries: Sequence[Entry], metric: Metric) -> list[Attacked]:
    """But with the undefended model at the start, and the control at the end."""

    def place(model: Attacked) -> tuple[bool, bool, float]:
        worst = worst_case(model, metric.column)
        defended = worst.defense not in (UNDEFENDED, AS_GIVEN)
        return defended, worst.is_control, -worst.mean_or_zero(metric.column)

    return sorted(grouped(entries, lambda entry: entry.defense).values(), key=place)


def _pairs(models: Sequence[Attacked]) -> list[tuple[Attacked, Attacked]]:
    places = combinations(range(len(models)), 2)
    few = len(models) <= MOST_IN_ALL_PAIRS
    return [(models[i], models[j]) for i, j in places if few or i == 0 or j == i + 1]


class Difference(NamedTuple):
    leakage: Interval
    utility: Interval | None
    by_row: bool
    above_control: bool
    """The second is the control, and the first is clear of it."""


def _difference(first: Attacked, second: Attacked, question: Question) -> Difference | str:
    """Second minus first, each by its worst case over the attacks that both faced. Or why there is none."""
    if problem := first_problem([*first, *second]):
        return problem
    metric, column = question.metric, question.metric.column
    if not (shared := {entry.attack for entry in first} & {entry.attack for entry in second}):
        return "they faced different attacks"
    old, new = (worst_case([e for e in side if e.attack in shared], column) for side in (first, second))
    leakage, by_row = paired_difference(new, old, column), None
    if old.is_given and new.is_given:  # Their seeds share the rows, and alone would understate the noise.
        by_row = _row_by_row(new, old, question, leakage)
        ours, theirs = new.widest_interval(metric), old.widest_interval(metric)
        leakage = by_row or (difference_interval(ours, theirs) if ours and theirs else leakage)
    if leakage is None:
        return "they have no seed in common"
    if (new if leakage.value <= 0 else old).is_lower_bound(column):
        return "the lower figure is only a lower bound"
    # A defense that brings features of its own would seem to gain accuracy.
    alike = len({baseline_of(entry.records[0]) in (UNDEFENDED, AS_GIVEN) for entry in (old, new)}) == 1
    utility = paired_difference(new, old, new.utility.column) if alike else None
    clear = new.is_control and not old.is_control and above_control(old, new, metric)
    return Difference(leakage, utility, bool(by_row), clear and leakage.value < 0)


def _row_by_row(new: Entry, old: Entry, question: Question, over_seeds: Interval | None) -> Interval | None:
    """None if the two were not attacked on the same rows."""
    pairs = [question.paired(*pair) for pair in zip(new.finished, old.finished, strict=False)]
    if None in pairs:
        return None
    value, low, high = map(fmean, zip(*filter(None, pairs), strict=True))
    if over_seeds and math.isfinite(over_seeds.high):
        low, high = min(low, over_seeds.low), max(high, over_seeds.high)
    return Interval(value, low, high)


def _row(cells: Sequence[str], first: Attacked, second: Attacked, question: Question, names: Names) -> Row:
    found, metric = _difference(first, second, question), question.metric
    if isinstance(found, str):
        return Row([*cells, "n/a", "n/a", f"No verdict: {found}"], "unsure")
    verdict, tone = _verdict(found, metric, names)
    utility = _show(found.utility, 1, 100) if second[0].utility == ACCURACY else _show(found.utility, 3)
    leakage = _show(found.leakage, 3 if metric.percent else metric.decimals + 1)
    return Row([*cells, leakage, utility, verdict + ", paired row by row" * found.by_row], tone)


def _verdict(found: Difference, metric: Metric, names: Names) -> tuple[str, Tone]:
    if math.isinf(found.leakage.high):
        return "One seed cannot tell them apart", "unsure"
    if found.leakage.low <= 0 <= found.leakage.high and not found.above_control:
        return "The data cannot tell them apart", "unsure"
    if is_negligible(found.leakage, metric):
        return "No difference that matters", "plain"
    return f"Less leaks from {names[found.leakage.value < 0]}", "plain"


def _show(change: Interval | None, decimals: int, factor: int = 1) -> str:
    if change is None:
        return "n/a"
    value, low, high = (f"{factor * figure:+z.{decimals}f}" for figure in change)
    return f"{value} ({low} to {high})" if math.isfinite(change.high) else value


def _trade_offs(models: Sequence[Attacked], question: Question) -> list[Row]:
    """A defense is outdone by one that is no worse on average in both respects, and clearly better in one."""
    models, metric = [model for model in models if not model[0].is_control], question.metric
    attacks = {entry.attack for model in models for entry in model}

    def outdoes(other: Attacked, model: Attacked) -> bool:
        found = _difference(model, other, question)
        if isinstance(found, str) or found.utility is None or len(other) < len(attacks):
            return False
        leakage, accuracy = found.leakage, found.utility
        safer = leakage.high < 0 and not is_negligible(leakage, metric)
        return leakage.value <= 0 <= accuracy.value and (safer or accuracy.low > 0)

    def standing(model: Attacked) -> tuple[str, Tone]:
        if problem := first_problem(model):
            return f"No verdict: {problem}", "unsure"
        if better := next((other for other in models if outdoes(other, model)), None):
            return f"Outdone by {better[0].defense}", "plain"
        if len(model) < len(attacks):
            return "No verdict: it did not face every attack", "unsure"
        if min(len(entry.finished) for entry in model) == 1 and not model[0].is_given:
            return "No verdict from one seed", "unsure"
        return "Among the best: none is clearly better", "good"

    rows = []
    for model in models if len(models) > 1 else []:
        worst, (verdict, tone) = worst_case(model, metric.column), standing(model)
        figures = worst.show(metric), worst.show(worst.utility), worst.epsilon
        rows.append(Row([worst.target, worst.defense, *figures, verdict], tone))
    return rows
