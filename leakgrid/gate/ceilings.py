"""Judge records against ceilings on leakage. Only evidence can pass: a gap in it is inconclusive."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from leakgrid.core.metric import ACCURACY, EPSILON, Metric
from leakgrid.core.record import AS_GIVEN, Record
from leakgrid.games.game import Game, Limits
from leakgrid.games.membership.groups import WORST_GROUP_AUC
from leakgrid.games.membership.limits import swapped
from leakgrid.games.membership.metrics import BY_PERSON
from leakgrid.games.registry import GAMES, METRICS
from leakgrid.gate import choice, classes
from leakgrid.gate.findings import SEVERITY, Cause, Finding, Outcome, worst_outcome
from leakgrid.gate.grid_terms import in_grid_terms
from leakgrid.gate.sweeps import Sweep, sweeps_of
from leakgrid.reports.boards import Entry, applicable, entries_of, grouped
from leakgrid.reports.folder import CEILINGS, write_result
from leakgrid.stats.intervals import Interval
from leakgrid.utils.errors import InputError, suggest

GATED = {column: metric for column, metric in METRICS.items() if metric.chance is not None}
GATED[EPSILON.column] = EPSILON
OUTCOMES: dict[Cause, Outcome] = {Cause.BELOW: "pass", Cause.ABOVE: "fail"}
UNCHECKED = (
    "nothing shows that the members are the rows that trained the model, and wrong ones hide this leak; let "
    "lira or rmia check them, with --train and four references or more, or give --accept-loss-only"
)
NOISY = (
    "an attacker who asks many times can average the defense's noise away, and these did not try; "
    "audit the model without it, or give --accept-loss-only if repeats are prevented"
)


def parse_ceilings(given: Mapping[str, Any] | Iterable[str]) -> dict[str, float]:
    """From {"auc": 0.6}, or from ["auc=0.6"]."""
    return _parse(given, "ceiling", GATED, "auc=0.6")


def parse_floors(given: Mapping[str, Any] | Iterable[str]) -> dict[str, float]:
    return _parse(given, "floor", {ACCURACY.column: ACCURACY}, "accuracy=0.8")


def _parse(
    given: Mapping[str, Any] | Iterable[str], kind: str, metrics: Mapping[str, Metric], example: str
) -> dict[str, float]:
    texts = [str(given)] if isinstance(given, str | int | float) else map(str, given)
    pairs = given.items() if isinstance(given, Mapping) else [text.partition("=")[::2] for text in texts]
    limits: dict[str, float] = {}
    for spelt, value in pairs:
        name = str(spelt).strip().lower().replace("-", "_").replace("ε", EPSILON.column)
        if value == "":
            raise InputError(f"a {kind} is written METRIC=VALUE, as in {example}, not {spelt!r}")
        if name not in metrics:
            fault = (
                "only accuracy takes a floor, and not" if kind == "floor" else "there is no leakage metric"
            )
            advice = "it takes a floor, and no ceiling" if name == ACCURACY.column else suggest(name, metrics)
            raise InputError(f"{fault} {spelt!r}; {advice}")
        if name in limits:
            raise InputError(f"the {kind} on {name} is given twice")
        limits[name] = _limit(f"the {kind} on {name}", metrics[name], str(value).strip())
    return limits


def _limit(name: str, metric: Metric, text: str) -> float:
    least = metric.chance or 0.0
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"{name} must be a number such as 0.6, not {text!r}") from None
    if not least <= value < metric.most:
        span = f"a fraction from {least:g} to below 1" if metric.most == 1 else "finite, and 0 or more"
        raise InputError(f"{name} must be {span}, not {text}")
    return value


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding]
    sweeps: Sequence[Sweep] = ()
    accepts_weak_attacks: bool = False

    @property
    def outcome(self) -> Outcome:
        return worst_outcome(self.findings)


class Gate(BaseModel):
    """What a run is judged by. Its folder keeps this, so that the report can be written again."""

    ceilings: dict[str, float] = {}
    floors: dict[str, float] = {}
    only_compared: tuple[str, ...] = ()
    """Defenses that are not judged."""
    accept_loss_only: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / CEILINGS
        try:
            gate = cls.model_validate_json(path.read_bytes())
            parse_ceilings(gate.ceilings)
            parse_floors(gate.floors)
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            raise InputError(f"{path} is damaged; run the grid or the audit again to rebuild it") from error
        return gate

    def write(self, folder: Path) -> None:
        if self.ceilings or self.floors:
            write_result(folder, CEILINGS, self.model_dump_json())
        else:
            (folder / CEILINGS).unlink(missing_ok=True)

    def judge(self, records: Sequence[Record]) -> Verdict:
        """Every limit, on every target and defense but the control. A claimed epsilon is a ceiling too."""
        judged = [record for record in records if record.defense not in self.only_compared]
        models = grouped([r for r in judged if not r.is_control] or judged, lambda record: record.model)
        findings = [found for of_model in models.values() for found in self._of_model(of_model)]
        if not any(record.defense == AS_GIVEN for record in records):  # It is no audit.
            findings = [replace(found, reason=in_grid_terms(found.reason)) for found in findings]
        sweeps = sweeps_of(records, findings)
        set_aside = {found for sweep in sweeps for found in sweep.set_aside}
        counted = [found for found in findings if found not in set_aside]
        return Verdict([*_claims(records), *counted], sweeps, self.accept_loss_only)

    def _of_model(self, records: list[Record]) -> Iterator[Finding]:
        limits = {GATED[column]: ceiling for column, ceiling in self.ceilings.items()}
        if self.floors:
            yield choice.accuracy(records, self.floors[ACCURACY.column])
        if EPSILON in limits:
            yield choice.epsilon(records, limits.pop(EPSILON))
        for metric, of_people in BY_PERSON.items():
            if metric in limits and any(of_people.column in record.metrics for record in records):
                limits.setdefault(of_people, limits[metric])
        if WORST_GROUP_AUC in limits and limits.keys() & classes.HELD_TO.keys():
            records = [classes.as_groups(record) for record in records]
        for metric, ceiling in limits.items():
            # The game that ranks by the metric decides. Any other that measures it can still fail the model.
            games = [game for game in GAMES.values() if metric in game.question.metrics]
            games.sort(key=lambda game: game.question.metric != metric)
            by_game = [self._in_game(game, records, metric, ceiling) for game in games]
            found = next((each for each in by_game if each.outcome == "fail"), by_game[0])
            if found.outcome == "pass" and (above := classes.above(records, metric, limits)):
                found = replace(found, outcome="inconclusive", reason=above, cause=Cause.CLASS, caveat=None)
            yield found

    def _in_game(self, game: type[Game], records: list[Record], metric: Metric, ceiling: float) -> Finding:
        """One ceiling on one model, by the game's attack that comes out worst."""
        first, of_game = records[0], game.question.answers(records)
        entries = entries_of(applicable(of_game))

        def finding(cause: Cause, reason: str, attack: str = "", interval: Interval | None = None) -> Finding:
            outcome = OUTCOMES.get(cause, "inconclusive")
            return Finding(
                *first.model, metric.column, ceiling, outcome, str(reason), attack, interval, cause
            )

        if first.is_control:
            return finding(Cause.CONTROL_ONLY, Cause.CONTROL_ONLY.value)
        if gap := _unmeasured(of_game, metric):
            return finding(*gap)
        weighed = [(entry, _weigh(entry, metric, ceiling, game.limits)) for entry in entries]
        found = [finding(*why, entry.attack, entry.widest_interval(metric)) for entry, why in weighed]
        worst = max(found, key=lambda f: (SEVERITY.index(f.outcome), f.interval.value if f.interval else 0))
        if worst.outcome != "fail" and game.question.about_records and first.stored_rows:
            return replace(worst, outcome="fail", reason=str(first.stored_rows), cause=Cause.STORED_ROWS)
        if worst.outcome != "pass":
            return worst
        if gap := next(self._against_a_pass(game, records, entries, metric), None):
            return finding(gap[0], f"below the ceiling, but {gap[1]}", worst.attack, worst.interval)
        if first.caveat:
            return replace(worst, reason=f"{worst.reason}, {first.caveat}; run it again", caveat=first.caveat)
        return worst

    def _against_a_pass(
        self, game: type[Game], records: Sequence[Record], entries: Sequence[Entry], metric: Metric
    ) -> Iterator[tuple[Cause, str]]:
        """Each reason why figures below the ceiling do not clear the model, the gravest first."""
        for failed in (record for record in records if record.status == "failed"):
            yield Cause.CRASHED, f"{failed.attack} failed: {failed.reason}"
        for entry in entries_of(r for r in records if r.game == "membership" and r.status == "ok"):
            if game.rests_on_members and (problem := entry.problem or swapped(entry)):
                yield Cause.WARNING, problem
        if self.accept_loss_only:
            return
        clears = any(metric.column in e.records[0].clears and game.limits.can_clear(e) for e in entries)
        if not clears:
            yield Cause.WEAK, f"{game.limits.weak}, or give --accept-loss-only"
        checked = any(record.details.get("score", {}).get("control") for record in records)
        # A language model's members are checked against its base instead.
        if game.rests_on_members and "text" not in game.reads and not (records[0].retrainable or checked):
            yield Cause.WEAK, UNCHECKED
        if any(record.noisy for record in game.question.answers(records)):
            yield Cause.NOISY, NOISY


def _claims(records: Sequence[Record]) -> Iterator[Finding]:
    for record in records:
        limits = GAMES[record.game].limits if record.game in GAMES else Limits()
        if claim := limits.claim(record):
            ceiling = *record.model, "epsilon_lower", claim.epsilon
            yield Finding(*ceiling, claim.outcome, claim.reason, record.attack, claim.measured)


def _unmeasured(of_game: Sequence[Record], metric: Metric) -> tuple[Cause, str] | None:
    """Why the game has no figure to judge, if so."""
    ran = applicable(of_game)
    unasked = all(record.status == "ok" and metric.column not in record.metrics for record in ran)
    if metric.needs and unasked and (ran or not of_game):
        return Cause.UNASKED, f"nothing measured {metric.column}: give {metric.needs} COLUMN"
    why = f": {of_game[0].reason}" if of_game else ""
    return None if ran else (Cause.NOT_RUN, f"no attack that measures {metric.column} ran{why}")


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
