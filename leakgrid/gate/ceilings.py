"""Judge records against ceilings on leakage. Only evidence can pass: a gap in it is inconclusive."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from leakgrid.core.metric import Metric
from leakgrid.core.record import Record
from leakgrid.games.game import Game, Limits
from leakgrid.games.membership.groups import WORST_GROUP_AUC
from leakgrid.games.membership.limits import swapped
from leakgrid.games.membership.metrics import BY_PERSON
from leakgrid.games.registry import GAMES, METRICS
from leakgrid.gate import classes
from leakgrid.gate.findings import SEVERITY, Cause, Finding, Outcome, worst_outcome
from leakgrid.gate.sweeps import Sweep, sweeps_of
from leakgrid.reports.boards import Entry, entries_of, grouped
from leakgrid.utils.errors import InputError, suggest

GATED = {column: metric for column, metric in METRICS.items() if metric.chance is not None}
OUTCOMES: dict[Cause, Outcome] = {Cause.BELOW: "pass", Cause.ABOVE: "fail"}


def parse_ceilings(given: Mapping[str, Any] | Iterable[str]) -> dict[str, float]:
    """From {"auc": 0.6}, or from ["auc=0.6"]."""
    texts = [str(given)] if isinstance(given, str | int | float) else map(str, given)
    pairs = given.items() if isinstance(given, Mapping) else [text.partition("=")[::2] for text in texts]
    ceilings: dict[str, float] = {}
    for spelt, value in pairs:
        name = str(spelt).strip().lower().replace("-", "_")
        if value == "":
            raise InputError(f"a ceiling is written METRIC=VALUE, as in auc=0.6, not {spelt!r}")
        if name not in GATED:
            raise InputError(f"there is no leakage metric {spelt!r}; {suggest(name, GATED)}")
        if name in ceilings:
            raise InputError(f"the ceiling on {name} is given twice")
        ceilings[name] = _ceiling(name, str(value).strip())
    return ceilings


def _ceiling(name: str, text: str) -> float:
    metric = GATED[name]
    least = metric.chance or 0.0
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"the ceiling on {name} must be a number such as 0.6, not {text!r}") from None
    if not least <= value < metric.most:
        span = f"a fraction from {least:g} to below 1" if metric.most == 1 else "finite, and 0 or more"
        raise InputError(f"the ceiling on {name} must be {span}, not {text}")
    return value


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding]
    sweeps: Sequence[Sweep] = ()
    accepts_weak_attacks: bool = False

    @property
    def outcome(self) -> Outcome:
        return worst_outcome(self.findings)


def judge(
    records: Sequence[Record], ceilings: Mapping[str, float], *, accept_loss_only: bool = False
) -> Verdict:
    """Every ceiling, on every target and defense but the control. A claimed epsilon is a ceiling too."""
    models = grouped([r for r in records if not r.is_control] or records, lambda r: (r.target, r.defense))
    findings = [
        finding for found in models.values() for finding in _of_model(found, ceilings, accept_loss_only)
    ]
    sweeps = sweeps_of(records, findings)
    set_aside = {finding for sweep in sweeps for finding in sweep.set_aside}
    return Verdict(
        [*_claims(records), *(f for f in findings if f not in set_aside)], sweeps, accept_loss_only
    )


def _claims(records: Sequence[Record]) -> Iterator[Finding]:
    for record in records:
        limits = GAMES[record.game].limits if record.game in GAMES else Limits()
        if claim := limits.claim(record):
            ceiling = record.target, record.defense, "epsilon_lower", claim.epsilon
            yield Finding(*ceiling, claim.outcome, claim.reason, record.attack, claim.measured)


def _of_model(
    records: Sequence[Record], ceilings: Mapping[str, float], accept_loss_only: bool
) -> Iterator[Finding]:
    limits = {GATED[column]: ceiling for column, ceiling in ceilings.items()}
    for metric, of_people in BY_PERSON.items():
        if metric in limits and any(of_people.column in record.metrics for record in records):
            limits.setdefault(of_people, limits[metric])
    if WORST_GROUP_AUC in limits and limits.keys() & classes.HELD_TO.keys():
        records = [classes.as_groups(record) for record in records]
    for metric, ceiling in limits.items():
        found = _worst(records, metric, ceiling, accept_loss_only)
        if found.outcome == "pass" and (above := classes.above(records, metric, limits)):
            found = replace(found, outcome="inconclusive", reason=above, cause=Cause.CLASS, caveat=None)
        yield found


def _worst(records: Sequence[Record], metric: Metric, ceiling: float, accept_loss_only: bool) -> Finding:
    """The game that ranks by the metric decides. Any other that measures it too can still fail the model."""
    games = [game for game in GAMES.values() if metric in game.question.metrics]
    games.sort(key=lambda game: game.question.metric != metric)
    own, *others = (_in_game(game, records, metric, ceiling, accept_loss_only) for game in games)
    return next((f for f in (own, *others) if f.outcome == "fail" and f.attack), own)


def _in_game(
    game: type[Game], records: Sequence[Record], metric: Metric, ceiling: float, accept_loss_only: bool
) -> Finding:
    model = records[0].target, records[0].defense, metric.column, ceiling
    of_game = game.question.answers(records)
    entries = entries_of(record for record in of_game if record.status != "not_applicable")
    if records[0].is_control:
        return Finding(*model, "inconclusive", Cause.CONTROL_ONLY.value, cause=Cause.CONTROL_ONLY)
    unasked = all(
        record.status == "ok" and metric.column not in record.metrics for e in entries for record in e.records
    )
    if metric.needs and unasked and (entries or not of_game):
        reason = f"nothing measured {metric.column}: give {metric.needs} COLUMN"
        return Finding(*model, "inconclusive", reason, cause=Cause.UNASKED)
    if not entries:
        why = "".join(f": {record.reason}" for record in of_game[:1])
        return Finding(
            *model, "inconclusive", f"no attack that measures {metric.column} ran{why}", cause=Cause.NOT_RUN
        )
    findings = []
    for entry in entries:
        cause, reason = _weigh(entry, metric, ceiling, game.limits)
        outcome = OUTCOMES.get(cause, "inconclusive")
        findings.append(Finding(*model, outcome, reason, entry.attack, entry.widest_interval(metric), cause))
    worst = max(findings, key=lambda f: (SEVERITY.index(f.outcome), f.interval.value if f.interval else 0))
    if worst.outcome != "fail" and game.question.about_records and records[0].stored_rows:
        return replace(worst, outcome="fail", reason=str(records[0].stored_rows), cause=Cause.STORED_ROWS)
    if worst.outcome != "pass":
        return worst
    gap = _unsound(game, records) or (None if accept_loss_only else _weak(game, records, entries, metric))
    if gap:
        return replace(worst, outcome="inconclusive", reason=f"below the ceiling, but {gap[1]}", cause=gap[0])
    if caveat := records[0].caveat:
        return replace(worst, reason=f"{worst.reason}, {caveat}; run it again", caveat=caveat)
    return worst


def _unsound(game: type[Game], records: Sequence[Record]) -> tuple[Cause, str] | None:
    """What the model's other cells say against a pass."""
    if failed := next((record for record in records if record.status == "failed"), None):
        return Cause.CRASHED, f"{failed.attack} failed: {failed.reason}"
    attacks = entries_of(r for r in records if r.game == "membership" and r.status == "ok")
    problems = filter(None, (entry.problem or swapped(entry) for entry in attacks))
    return next(((Cause.WARNING, problem) for problem in problems if game.limits.rests_on_members), None)


def _weak(
    game: type[Game], records: Sequence[Record], entries: Sequence[Entry], metric: Metric
) -> tuple[Cause, str] | None:
    """Why these attacks cannot clear the model, if so."""
    clears = any(metric.column in e.records[0].clears and game.limits.can_clear(e) for e in entries)
    if lack := game.limits.unchecked(records) if clears else game.limits.weak:
        return Cause.WEAK, f"{lack}, or give --accept-loss-only"
    if any(record.noisy for record in game.question.answers(records)):
        return Cause.NOISY, (
            "an attacker who asks many times can average the defense's noise away, and these did not try; "
            "audit the model without it, or give --accept-loss-only if repeats are prevented"
        )
    return None


def _weigh(entry: Entry, metric: Metric, ceiling: float, limits: Limits) -> tuple[Cause, str]:
    interval = entry.widest_interval(metric)
    if interval is None:
        why = next((str(r.reason) for r in entry.records if r.reason), f"it gave no {metric.column}")
        return Cause.CRASHED, f"the attack did not finish: {why}"
    if shortage := limits.too_little_data(entry, metric):
        return Cause.FEW_ROWS, shortage
    own_lows = entry.by_seed(metric.column if metric.proven else f"{metric.column}_low").values()
    if interval.low > ceiling or min(own_lows, default=-math.inf) > ceiling:
        return Cause.ABOVE, "above the ceiling" + (f", though {entry.problem}" if entry.problem else "")
    if entry.is_lower_bound(metric.column):
        return Cause.WARNING, entry.problem or "the estimate saturated, so the true figure may be higher"
    if problem := entry.problem or limits.blind_spot(entry, metric, ceiling):
        return Cause.WARNING, problem
    if interval.high <= ceiling:
        return Cause.BELOW, "below the ceiling"
    if math.isinf(interval.high):
        return Cause.ONE_SEED, "one seed gives no interval; run three or more"
    return Cause.STRADDLES, limits.straddling(entry, metric, ceiling)
