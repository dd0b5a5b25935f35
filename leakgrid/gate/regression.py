"""Has a run's leakage moved from its baseline's by more than seed noise?"""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Literal

from scipy import special

from leakgrid.core.metric import EPSILON, Drift
from leakgrid.core.record import Record
from leakgrid.games.registry import GAMES, METRICS
from leakgrid.gate.findings import Outcome
from leakgrid.gate.junit import Case
from leakgrid.reports.boards import Entry, entries_of

FailOn = Literal["weaker", "leakier", "both"]

FALSE_ALARMS = 0.05
"""The chance that unchanged code fails a whole check on new seeds, at most, if seed noise is normal."""


GUARDED = {m.column: m for m in (*METRICS.values(), EPSILON) if m.drift}


def regression_cases(records: Sequence[Record], baseline: Sequence[Record], fail_on: FailOn) -> list[Case]:
    """One case for each leakage metric of each cell, or one for a cell that cannot be compared."""
    records = [_with_epsilon(record) for record in records]
    metrics = [metric for metric in GUARDED if metric != "epsilon" or fail_on != "weaker"]
    now, before = ({e.records[0].cell: e for e in entries_of(found)} for found in (records, baseline))
    now = {cell: entry for cell, entry in now.items() if cell in before or not entry.records[0].added}
    cases, figures = [], []
    for cell in dict.fromkeys([*before, *now]):
        if gap := _gap(now.get(cell), before.get(cell)):
            cases.append(_case(cell, "runs", *gap))
        elif not now[cell].is_control:
            figures += [(cell, metric) for metric in metrics if before[cell].by_seed(metric)]
    chance = FALSE_ALARMS / max(1, len(figures)) / (2 if fail_on == "both" else 1)
    for cell, metric in figures:
        old, new = (list(entries[cell].by_seed(metric).values()) for entries in (before, now))
        # A lower epsilon says nothing against the attack.
        direction: FailOn = "leakier" if metric == "epsilon" else fail_on
        cases.append(_case(cell, metric, *_weigh(old, new, GUARDED[metric].drift, chance, direction)))
    if not figures and all(case.outcome == "pass" for case in cases):
        cases.append(Case("all", "runs", "inconclusive", "no cell but the control has a leakage figure"))
    return cases


def seed_noise(old: Sequence[float], new: Sequence[float], chance: float) -> float:
    """How far the mean of `new` may lie on one side of that of `old`, but for that chance.

    The smaller of two t bounds, at half the chance each. Pooling both samples is tighter as a rule, but an
    attack that breaks on some seeds would widen that bound, so the other uses the baseline's spread alone.
    """
    bounds = [math.inf]
    for samples in ([old, new], [old]):
        if freedom := sum(len(sample) - 1 for sample in samples):
            spread = sum((len(s) - 1) * variance(s) for s in samples if len(s) > 1) / freedom
            error = math.sqrt(spread * (1 / len(old) + 1 / len(new)))
            bounds.append(float(special.stdtrit(freedom, 1 - chance / 2)) * error)
    return min(bounds)


def _with_epsilon(record: Record) -> Record:
    spent = {"epsilon": record.guarantee.epsilon} if record.guarantee else {}
    return record.model_copy(update={"metrics": record.metrics | spent})


def _gap(now: Entry | None, before: Entry | None) -> tuple[Outcome, str] | None:
    """Why the cell's figures cannot be compared with its baseline's, if so."""
    if now is None:
        return "fail", "it is in the baseline, but missing from the grid"
    if unfinished := [record for record in now.records if record.status != "ok"]:
        if any(record.status == "failed" for record in unfinished) or (before and before.finished):
            return "fail", f"it did not finish: {unfinished[0].reason}"
        if before:
            return "pass", f"it does not apply: {unfinished[0].reason}"
    game = GAMES.get(now.records[0].game)
    if before is None or not before.finished or (game and not before.by_seed(game.question.metric.column)):
        return "inconclusive", "the baseline has no figures for it; renew the baseline"
    seeds, old_seeds = ({record.seed for record in entry.records} for entry in (now, before))
    if seeds < old_seeds:
        return "fail", f"seeds of the baseline are missing: {', '.join(map(str, sorted(old_seeds - seeds)))}"
    if now.problem and not now.is_control and not any(record.warning for record in before.records):
        return "fail", now.problem
    return None


def _weigh(
    old: Sequence[float], new: Sequence[float], drift: Drift | None, chance: float, fail_on: FailOn
) -> tuple[Outcome, str]:
    assert drift is not None
    if not new:
        return "fail", "it is in the baseline, but no longer measured"
    change, allowed = fmean(new) - fmean(old), max(drift.negligible, seed_noise(old, new, chance))
    direction = "weaker" if change < 0 else "leakier"
    figures = f"{fmean(old):z.3f} to {fmean(new):z.3f}"
    if math.isfinite(allowed):
        figures += f", where seed noise allows ±{allowed:.3f}"
    meaning = "the attack became weaker" if change < 0 else "the model leaks more"
    if abs(change) <= drift.negligible:
        return "pass", figures
    if fail_on not in (direction, "both"):
        return "pass", f"{figures}: a change in this direction is not checked" if abs(
            change
        ) > allowed else figures
    if abs(change) > allowed:
        return "fail", f"{figures}: {meaning}"
    if abs(change) > drift.large or math.isinf(allowed):
        return "inconclusive", f"{figures}: perhaps {meaning}; more seeds are needed to tell"
    return "pass", figures


def _case(cell: tuple[str, str, str], subject: str, outcome: Outcome, message: str) -> Case:
    target, defense, attack = cell
    return Case(f"{target}, {defense}", f"{attack}: {subject}", outcome, message)
