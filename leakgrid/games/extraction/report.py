"""The fidelity board, and what copies cost in queries. A goal that was missed is never a cost."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from leakgrid.core.metric import ACCURACY
from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.games.extraction import metrics
from leakgrid.games.extraction.metrics import COST, FIDELITY, M_GLOBAL
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.boards import (
    Entry,
    board,
    columns_of,
    finished,
    grouped,
    highest_first,
    measuring,
    paired_difference,
    spans_of,
)
from leakgrid.reports.plots import against_queries
from leakgrid.reports.results import Results
from leakgrid.reports.standings import show_points
from leakgrid.stats.intervals import Interval, mean_interval

MOST_PANELS = 12
HEADER = ["Target", "Defense", "Attack", "Finding", "Without", "With", "Times as many", "More queries"]


def with_copies(records: Sequence[Record]) -> list[Record]:
    """Other games' cells that left a copy, as GAMIN does, with all their seeds and the copy's warning."""
    cells = {record.cell for record in records if "copy_warning" in record.details.get("score", {})}
    return [_with_copy_warning(record) for record in records if record.cell in cells]


def _with_copy_warning(record: Record) -> Record:
    warning = None if record.warnings else record.details.get("score", {}).get("copy_warning")
    return record.model_copy(update={"warnings": (Notice.of(warning),)}) if warning else record


def section(results: Results) -> Section:
    entries = results.entries("extraction")
    by_attack = grouped(finished(entries), lambda entry: (entry.target, entry.attack))
    panels = list(by_attack.values())[:MOST_PANELS]
    return Section.of(
        "Model extraction: copies of the model",
        "The attacker trains a model of its own on the answers. The copy is graded on real rows that the "
        "attacker never saw, against the labels that the model gives with no output defense.",
        _fidelity(entries).shareable(),
        defense_costs(entries).shareable(),
        _query_cost(entries).shareable(),
        against_queries(metrics.AGREEMENT, metrics.AGREEMENT_GOAL, panels),
        against_queries(metrics.KAPPA, metrics.KAPPA_GOAL, panels),
    )


def _fidelity(entries: Sequence[Entry]) -> Table:
    note = (
        "The closest copy first, by Cohen's kappa: the agreement beyond what chance would give. Brackets "
        "hold 95% intervals, over the rows or the seeds, whichever is wider."
    )
    columns = spans_of(metrics.AGREEMENT, metrics.KAPPA, metrics.ACCURACY)
    if measuring(FIDELITY, entries):
        columns |= columns_of(FIDELITY, M_GLOBAL)
        note += " Fidelity and M-global are GAMIN's own figures, from its training on made-up rows."
    return board("Fidelity", note, entries, highest_first(metrics.KAPPA), columns)


def _query_cost(entries: Sequence[Entry]) -> Table:
    note = (
        f"Cheapest first. The copy must also have a kappa of {metrics.KAPPA_GOAL}. A goal that was not "
        "reached says that this attack needs more queries, not that the model is safe."
    )
    return board("Query cost of a copy", note, entries, _cost, {COST.title: _show_cost})


def _cost(entry: Entry) -> float | None:
    """The geometric mean over the seeds, if all of them reached the goal."""
    found = entry.by_seed(COST.column)
    return geometric_mean(found.values()) if len(found) == len(entry.records) else None


def _show_cost(entry: Entry) -> str:
    if not entry.finished:
        return "failed"
    if missed := [record for record in entry.finished if COST.column not in record.metrics]:
        seeds = f" on {len(missed)} of {len(entry.finished)} seeds" * (len(missed) < len(entry.finished))
        return f"not reached in {min(map(_at_least, missed)):,.0f}{seeds}"
    found = list(entry.by_seed(COST.column).values())
    return "at most " * _is_upper_bound(entry) + _span(_geometric(found), "{:,.0f}")


def defense_costs(entries: Sequence[Entry]) -> Table:
    """How many more queries each output defense costs the attacker."""

    def training(entry: Entry) -> str:
        return repr((entry.target, entry.attack, entry.records[0].settings.get("training")))

    bare = {training(entry): entry for entry in entries if not entry.records[0].settings.get("outputs")}
    rows = [
        _row(entry, bare.get(training(entry)))
        for entry in entries
        if entry.records[0].settings.get("outputs") and not entry.is_control
    ]
    note = (
        f"{COST.title}, without the output defense and with it, paired by seed, with 95% intervals. Where a "
        "seed did not reach the goal, its whole budget counts, so the true cost is higher."
    )
    return Table("What each output defense costs the attacker", note, [*HEADER, "Accuracy lost"], rows)


def _row(defended: Entry, bare: Entry | None) -> Row:
    cells = [defended.target, defended.defense, defended.attacker]
    costs = [_show_cost(bare) if bare else "n/a", _show_cost(defended)]
    paid = paired_difference(bare, defended, ACCURACY.column) if bare else None
    lost = show_points(paid, noiseless=not defended.records[0].retrainable) or "n/a"
    if (gap := _gap(defended, bare)) or bare is None:
        return Row([*cells, f"No verdict: {gap}", *costs, "n/a", "n/a", lost], "unsure")
    before = bare.by_seed(COST.column)
    paired = [record for record in defended.records if record.seed in before]
    ratio = _geometric([_at_least(record) / before[record.seed] for record in paired])
    usual = geometric_mean(before[record.seed] for record in paired)
    more = Interval(*((times - 1) * usual for times in ratio))
    is_bound = _cost(defended) is None or _is_upper_bound(bare)
    finding, tone = _finding(ratio, is_bound)
    if any(record.details["score"]["copy_answers_vary"] for record in paired):
        finding, tone = f"{finding}; its noise is fresh each time, so asking again may undo it", "unsure"
    figures = _span(ratio, "{:.2f}", is_bound), _span(more, "{:+z,.0f}", is_bound)
    return Row([*cells, finding, *costs, *figures, lost], tone)


def _gap(defended: Entry, bare: Entry | None) -> str | None:
    if bare is None:
        return "the same model was not attacked without it"
    if problem := defended.problem or bare.problem:
        return problem
    if _cost(bare) is None:
        return "the attack falls short even without it"
    if _is_upper_bound(defended):
        return "the attack's first copy was good enough already"
    if {record.seed for record in defended.records}.isdisjoint(bare.by_seed(COST.column)):
        return "they have no seed in common"
    return None


def _finding(ratio: Interval, is_bound: bool) -> tuple[str, Tone]:
    if math.isinf(ratio.high):
        return "No verdict from one seed", "unsure"
    if ratio.low > 1:
        return "Costs more queries", "plain"
    if is_bound:
        return "No verdict: the cost is only a bound", "unsure"
    return ("Costs fewer queries", "bad") if ratio.high < 1 else ("No clear difference", "unsure")


def _at_least(record: Record) -> float:
    """Its cost, or else the queries behind its last copy."""
    return float(record.metrics.get(COST.column) or record.details["score"]["copy_agreement_curve"][-1][0])


def _is_upper_bound(entry: Entry) -> bool:
    return any(entry.by_seed(metrics.COST_IS_UPPER_BOUND).values())


def _geometric(values: Sequence[float]) -> Interval:
    return Interval(*map(math.exp, mean_interval(list(map(math.log, values)))))


def _span(interval: Interval, form: str, is_lower_bound: bool = False) -> str:
    value, low, high = map(form.format, interval)
    value, ends = (f"at least {value}", f"{low} or more") if is_lower_bound else (value, f"{low} to {high}")
    return f"{value} ({ends})" if math.isfinite(interval.high) else value
