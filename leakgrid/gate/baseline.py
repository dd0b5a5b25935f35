"""Has a run's leakage moved from its baseline's? A pass must rule out any move that matters."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, variance
from typing import Any, Literal

from scipy import special

from leakgrid.core.metric import ACCURACY, COMMONEST, EPSILON, Drift
from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.core.record import Record
from leakgrid.games.registry import GAMES, METRICS
from leakgrid.gate.findings import Outcome
from leakgrid.gate.grid_terms import in_grid_terms
from leakgrid.gate.junit import Case
from leakgrid.readers.names import column_key, label_key
from leakgrid.readers.tables import numbers, read_table
from leakgrid.reports.boards import Entry, entries_of
from leakgrid.reports.results import KEYS, PROTOCOL
from leakgrid.utils.errors import InputError, suggest

STATUSES = ["ok", "not_applicable", "failed"]

FailOn = Literal["weaker", "leakier", "both"]

FALSE_ALARMS = 0.05
"""The chance that unchanged code fails a whole check on new seeds, at most, if seed noise is normal."""
MISSES = 0.05
"""The level of the bound that rules out a change that matters. All must hold, so they need not share it."""
ROUNDING = 1e-9

BySeed = Mapping[int, float]

GUARDED = {m.column: m for m in (*METRICS.values(), EPSILON) if m.drift}
DRIFTS = {column: metric.drift for column, metric in GUARDED.items() if metric.drift}
READ = GUARDED | {ACCURACY.column: ACCURACY}
ACCURACY_DRIFT = Drift(0.005, 0.1)


def read_baseline(path: Path) -> list[Record]:
    """The leakage figures in a `results.csv` or its folder, also after a spreadsheet has saved it."""
    path = path / "results.csv" if path.is_dir() else path
    table = read_table(path, KEYS)
    spellings = {column_key(column): column for column in [*KEYS, *READ, "reason", PROTOCOL]}
    table = table.rename(columns=lambda column: spellings.get(column_key(column), column))
    if repeated := table.columns[table.columns.duplicated()].tolist():
        raise InputError(f"{path.name} has two columns named {repeated[0]!r}")
    for column in ["seed", *table.columns.intersection(list(READ))]:
        table[column] = numbers(table[column], path.name)
    records: dict[tuple, Record] = {}
    measured: dict[tuple, set[str]] = {}
    for number, row in table.iterrows():
        try:
            record = _record(row.dropna().to_dict())
            if records.setdefault((record.cell, record.seed), record) is not record:
                raise InputError("an earlier row has the same target, defense, attack and seed")
            metrics = set(record.metrics) - {ACCURACY.column}
            if record.status == "ok" and (odd := measured.setdefault(record.cell, metrics) ^ metrics):
                raise InputError(f"{min(odd)} is given for some seeds of this cell, and not for others")
        except InputError as error:
            raise InputError(f"{path.name}, row {number}: {error}") from None
    return list(records.values())


def _record(row: dict[str, Any]) -> Record:
    if lacking := [key for key in KEYS if key not in row]:
        raise InputError(f"the {lacking[0]} is missing")
    # results.csv puts an apostrophe before text that a spreadsheet would run as a formula.
    cell: dict[str, Any] = {key: str(row[key]).strip().removeprefix("'") for key in KEYS[:3]}
    status: Any = re.sub("[ -]", "_", label_key(str(row["status"]).strip()))
    if status not in STATUSES:
        raise InputError(f"there is no status {row['status']!r}; {suggest(status, STATUSES)}")
    if not float(row["seed"]).is_integer():
        raise InputError(f"a seed is a whole number, not {row['seed']}")
    metrics: dict[str, Any] = {metric: float(row[metric]) for metric in READ if metric in row}
    for metric, value in metrics.items():
        if not math.isfinite(value) or abs(value) > READ[metric].most + 1e-6:
            raise InputError(f"{metric} cannot be {value:g}; rates are fractions")
    if status == "ok" and not metrics.keys() - {"epsilon", "accuracy"}:
        raise InputError("the status is ok, but no leakage figure, such as auc or likeness, is given")
    warnings = (Notice.of(row["reason"]),) if status == "ok" and "reason" in row else ()
    cell |= {"seed": int(row["seed"]), PROTOCOL: str(row.get(PROTOCOL, "")).strip()}
    return Record(**cell, game="", status=status, warnings=warnings, metrics=metrics)


def regression_cases(records: Sequence[Record], baseline: Sequence[Record], fail_on: FailOn) -> list[Case]:
    """One case for each leakage metric of each cell, or one for a cell that cannot be compared."""
    records = [_with_epsilon(record) for record in records]
    metrics = [metric for metric in GUARDED if metric != "epsilon" or fail_on != "weaker"]
    now, before = ({e.cell: e for e in entries_of(found)} for found in (records, baseline))
    now = {cell: entry for cell, entry in now.items() if cell in before or not entry.records[0].added}
    cases, figures = [], []
    for cell in dict.fromkeys([*before, *now]):
        if gap := _gap(now.get(cell), before.get(cell)):
            cases.append(_case(cell, "runs", *gap))
        elif not now[cell].is_control:
            figures += [(cell, metric) for metric in metrics if before[cell].by_seed(metric)]
    chance = FALSE_ALARMS / max(1, len(figures)) / (2 if fail_on == "both" else 1)
    for cell, metric in figures:
        old, new = (entries[cell].by_seed(metric) for entries in (before, now))
        # A lower epsilon says nothing against the attack.
        direction: FailOn = "leakier" if metric == "epsilon" else fail_on
        cases.append(_case(cell, metric, *_weigh(old, new, DRIFTS[metric], chance, direction)))
    # The cells of one model share its accuracy, and so their case.
    falls = (_fall(now[cell], before[cell]) for cell in dict.fromkeys(cell for cell, _ in figures))
    cases += dict.fromkeys(filter(None, falls))
    if not figures and all(case.outcome == "pass" for case in cases):
        cases.append(Case("all", "runs", "inconclusive", "no cell but the control has a leakage figure"))
    return cases


def crash_cases(records: Sequence[Record]) -> list[Case]:
    """Where there is no baseline, a cell fails only by not finishing."""
    failed = [record for record in records if record.status == "failed"]
    return [_case(r.cell, f"seed {r.seed}", "fail", f"it did not finish: {r.reason}") for r in failed]


def _fall(now: Entry, before: Entry) -> Case | None:
    """A model that got worse leaks less, so no figure of leakage would show it."""
    old, new = (entry.by_seed(ACCURACY.column) for entry in (before, now))
    if not (old and new) or (usual := fmean(old.values())) - fmean(new.values()) <= ACCURACY_DRIFT.negligible:
        return None
    case = partial(Case, ", ".join(now.model), ACCURACY.column)
    fall = f"the accuracy fell from {ACCURACY.number(usual)} to {ACCURACY.number(fmean(new.values()))}"
    own, commonest = now.interval_over_rows(ACCURACY.column), now.mean(COMMONEST.column)
    by_seeds = _rise(_negated(old), _negated(new), ACCURACY_DRIFT, FALSE_ALARMS)[0] > 0
    is_sure = by_seeds or bool(own and own.high < usual)
    if own and commonest is not None:
        level = commonest + ACCURACY_DRIFT.negligible
        collapsed = any(figure <= level < old.get(seed, usual) for seed, figure in new.items())
        if collapsed or (is_sure and own.low <= commonest):
            return case(
                "fail", f"{fall}; always guessing the commonest class gives {ACCURACY.number(commonest)}"
            )
    if is_sure and now.records[0].protocol:
        return case("fail", f"{fall}, and a track ranks by it")
    return case("pass", f"{fall}; to stop such a fall, give --min accuracy=VALUE") if is_sure else None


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
    return None if now.is_control else _warned(now, before)


def _warned(now: Entry, before: Entry) -> tuple[Outcome, str] | None:
    """A baseline waives only the warnings that it has itself, and on a seed of its own only that seed's."""
    known = {record.seed: _warnings(record).keys() for record in before.records}
    for record in now.records:
        waived = known.get(record.seed, set().union(*known.values()))
        if new := [warning for words, warning in _warnings(record).items() if words not in waived]:
            return "fail", new[0]
    if unlearnt := [r for r in now.records if any(warning.kind == UNLEARNT for warning in r.warnings)]:
        return "inconclusive", str(unlearnt[0].warning)
    return None


def _warnings(record: Record) -> dict[str, str]:
    """Each by its words without the figures, which vary. A baseline's CSV holds no kinds to go by."""
    warnings = record.warning.split("; also, ") if record.warning else []
    return {re.sub(r"[\W\d]+", " ", in_grid_terms(warning)).strip(): warning for warning in warnings}


def _weigh(old: BySeed, new: BySeed, drift: Drift, chance: float, fail_on: FailOn) -> tuple[Outcome, str]:
    if not new:
        return "fail", "it is in the baseline, but no longer measured"
    figures = f"{fmean(old.values()):z.3f} to {fmean(new.values()):z.3f}"
    rises = {}
    if fail_on != "weaker":
        rises["the model leaks more"] = _rise(old, new, drift, chance)
    if fail_on != "leakier":
        rises["the attack became weaker"] = _rise(_negated(old), _negated(new), drift, chance)
    for meaning, (least, _) in rises.items():
        if least > 0:
            return "fail", f"{figures}: {meaning}"
    meaning, most = max(((meaning, most) for meaning, (_, most) in rises.items()), key=lambda pair: pair[1])
    if most > drift.margin:
        size = f", by up to {most:.3f}" if math.isfinite(most) else ""
        return "inconclusive", f"{figures}: perhaps {meaning}{size}; more seeds are needed to tell"
    change = {"leakier": "rise", "weaker": "fall", "both": "change"}[fail_on]
    return "pass", f"{figures}, with no {change} above {max(most, drift.negligible):.3f}"


def _rise(old: BySeed, new: BySeed, drift: Drift, chance: float) -> tuple[float, float]:
    """The least and the most that the figure rose by. A negligible rise has no least above zero."""
    before, now = list(old.values()), list(new.values())
    change, scale = fmean(now) - fmean(before), 1 / len(before) + 1 / len(now)
    # An attack that breaks on some seeds widens the pooled spread, so the baseline's alone is tried too.
    estimates = [(change, [before], scale), (change, [before, now], scale)]
    paired = [new[seed] - old[seed] for seed in old if seed in new]
    if len(paired) > 1:
        estimates.append((fmean(paired), [paired], 1 / len(paired)))
    chance /= 4 if len(paired) > 1 else 2  # Any of the estimates can raise the alarm.
    least = max(
        rise - _noise(samples, scale, chance) if rise > drift.negligible + ROUNDING else 0.0
        for rise, samples, scale in estimates
    )
    # Shared seeds cannot add noise, so pairs that seem to are no reason to distrust the pooled bound.
    most = min(rise + _noise(samples, scale, MISSES) for rise, samples, scale in estimates[1:])
    if len(paired) == len(old) and max(paired) <= drift.negligible + ROUNDING:
        most = min(most, max(paired))  # It rose on none of the baseline's seeds, however few they are.
    return least, max(most, change) if change > drift.large else most


def _noise(samples: Sequence[Sequence[float]], scale: float, chance: float) -> float:
    """The one-sided t bound on an estimate whose variance is `scale` times that within the samples."""
    if not (freedom := sum(len(sample) - 1 for sample in samples)):
        return math.inf
    spread = sum((len(sample) - 1) * variance(sample) for sample in samples if len(sample) > 1) / freedom
    return float(special.stdtrit(freedom, 1 - chance)) * math.sqrt(spread * scale)


def _negated(figures: BySeed) -> BySeed:
    return {seed: -figure for seed, figure in figures.items()}


def _case(cell: tuple[str, str, str], subject: str, outcome: Outcome, message: str) -> Case:
    target, defense, attack = cell
    return Case(f"{target}, {defense}", f"{attack}: {subject}", outcome, message)
