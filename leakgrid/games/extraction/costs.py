"""How many more queries an output defense costs the attacker. A goal that was missed is never a cost."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from leakgrid.core.metric import ACCURACY
from leakgrid.core.record import Record
from leakgrid.games.extraction.metrics import COST, COST_IS_UPPER_BOUND
from leakgrid.reports.blocks import Row, Table, Tone
from leakgrid.reports.boards import Entry, paired_difference
from leakgrid.reports.standings import show_points
from leakgrid.stats.intervals import Interval, mean_interval

HEADER = ["Target", "Defense", "Attack", "Finding", "Without", "With", "Times as many", "More queries"]


def cost(entry: Entry) -> float | None:
    """The geometric mean over the seeds, if all of them reached the goal."""
    found = entry.by_seed(COST.column)
    return geometric_mean(found.values()) if len(found) == len(entry.records) else None


def show_cost(entry: Entry) -> str:
    if not entry.finished:
        return "failed"
    if missed := [record for record in entry.finished if COST.column not in record.metrics]:
        seeds = f" on {len(missed)} of {len(entry.finished)} seeds" * (len(missed) < len(entry.finished))
        return f"not reached in {min(map(_at_least, missed)):,.0f}{seeds}"
    found = list(entry.by_seed(COST.column).values())
    return "at most " * _is_upper_bound(entry) + _span(_geometric(found), "{:,.0f}")


def defense_costs(entries: Sequence[Entry]) -> Table:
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
    costs = [show_cost(bare) if bare else "n/a", show_cost(defended)]
    paid = paired_difference(bare, defended, ACCURACY.column) if bare else None
    lost = show_points(paid, noiseless=defended.is_given) or "n/a"
    if (gap := _gap(defended, bare)) or bare is None:
        return Row([*cells, f"No verdict: {gap}", *costs, "n/a", "n/a", lost], "unsure")
    before = bare.by_seed(COST.column)
    paired = [record for record in defended.records if record.seed in before]
    ratio = _geometric([_at_least(record) / before[record.seed] for record in paired])
    usual = geometric_mean(before[record.seed] for record in paired)
    more = Interval(*((times - 1) * usual for times in ratio))
    is_bound = cost(defended) is None or _is_upper_bound(bare)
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
    if cost(bare) is None:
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
    return any(entry.by_seed(COST_IS_UPPER_BOUND).values())


def _geometric(values: Sequence[float]) -> Interval:
    return Interval(*map(math.exp, mean_interval(list(map(math.log, values)))))


def _span(interval: Interval, form: str, is_lower_bound: bool = False) -> str:
    value, low, high = map(form.format, interval)
    value, ends = (f"at least {value}", f"{low} or more") if is_lower_bound else (value, f"{low} to {high}")
    return f"{value} ({ends})" if math.isfinite(interval.high) else value
