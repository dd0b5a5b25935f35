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
CLEARED_IN_FIRST_RELEASE = ("lira", "rmia", "probe", "exposure", "one-run")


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
            found = replace(found, outcome="inconclusive", reason=above, cause=Cause.CLASS)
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
        return replace(worst, outcome="fail", reason=records[0].stored_rows, cause=Cause.STORED_ROWS)
    if worst.outcome != "pass":
        return worst
    doubt = next((f"{r.attack} failed: {r.reason}" for r in records if r.status == "failed"), None)
    cause = Cause.CRASHED
    if not doubt and game.limits.rests_on_members:
        attacks = entries_of(r for r in records if r.game == "membership" and r.status == "ok")
        doubt, cause = next(filter(None, (e.problem or swapped(e) for e in attacks)), None), Cause.DOUBTED
    if not (
        doubt or accept_loss_only or any(_clears(e, metric) and game.limits.can_clear(e) for e in entries)
    ):
        doubt, cause = f"{game.limits.weak}, or give --accept-loss-only", Cause.WEAK
    if not (doubt or accept_loss_only) and (lack := game.limits.unchecked(records)):
        doubt, cause = f"{lack}, or give --accept-loss-only", Cause.WEAK
    if not (doubt or accept_loss_only) and any(record.noisy for record in of_game):
        doubt = (
            "an attacker who asks many times can average the defense's noise away, and these did not try; "
            "audit the model without it, or give --accept-loss-only if repeats are prevented"
        )
        cause = Cause.NOISY
    if doubt:
        return replace(worst, outcome="inconclusive", reason=f"below the ceiling, but {doubt}", cause=cause)
    if records[0].clears is None:
        return replace(
            worst, reason=f"{worst.reason}, by the fewer checks of an earlier leakgrid; run it again"
        )
    return worst


def _clears(entry: Entry, metric: Metric) -> bool:
    if (clears := entry.records[0].clears) is not None:
        return metric.column in clears
    name = entry.attack.partition("(")[0]
    return name in CLEARED_IN_FIRST_RELEASE and (name != "probe" or (entry.records[0].queries or 0) >= 3000)


def _weigh(entry: Entry, metric: Metric, ceiling: float, limits: Limits) -> tuple[Cause, str]:
    interval = entry.widest_interval(metric)
    if interval is None:
        why = next(
            (record.reason for record in entry.records if record.reason), f"it gave no {metric.column}"
        )
        return Cause.CRASHED, f"the attack did not finish: {why}"
    if shortage := limits.too_little_data(entry, metric):
        return Cause.FEW_ROWS, shortage
    own_lows = entry.by_seed(metric.column if metric.proven else f"{metric.column}_low").values()
    if interval.low > ceiling or min(own_lows, default=-math.inf) > ceiling:
        return Cause.ABOVE, "above the ceiling" + (f", though {entry.problem}" if entry.problem else "")
    if entry.is_lower_bound(metric.column):
        return Cause.DOUBTED, entry.problem or "the estimate saturated, so the true figure may be higher"
    if doubt := entry.problem or limits.blind_spot(entry, metric, ceiling):
        return Cause.DOUBTED, doubt
    if interval.high <= ceiling:
        return Cause.BELOW, "below the ceiling"
    if math.isinf(interval.high):
        return Cause.ONE_SEED, "one seed gives no interval; run three or more"
    return Cause.STRADDLES, limits.straddling(entry, metric, ceiling)
