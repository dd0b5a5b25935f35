"""Judge records against ceilings on leakage. Only evidence can pass: a gap in it is inconclusive."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from leakgrid.core.errors import InputError, suggest
from leakgrid.core.record import Record
from leakgrid.reports.blind_spots import blind_spot, too_weak
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.boards import Entry, entries_of, grouped
from leakgrid.stats.intervals import Interval

Outcome = Literal["pass", "inconclusive", "fail"]
_TONES: dict[Outcome, Tone] = {"pass": "good", "inconclusive": "unsure", "fail": "bad"}
_SEVERITY = list(_TONES)

FEWEST_ROWS = 100
"""Of members, and of non-members. With fewer, no verdict is given either way."""
BACKWARDS_AUC = 0.48
"""An attack that is surely below this is right when turned round, so its low figures show nothing."""


@dataclass(frozen=True)
class Metric:
    game: str
    least: float = 0.0
    most: float = 1.0
    non_members: int = FEWEST_ROWS
    """With fewer, chance alone can put the threshold above every row."""


METRICS = {
    "auc": Metric("membership", least=0.5),
    "tpr_at_1pct": Metric("membership", non_members=440),
    "tpr_at_01pct": Metric("membership", non_members=4400),
    "likeness": Metric("inversion"),
    "recognised": Metric("inversion"),
    "exposure": Metric("exposure", most=math.inf),
    "epsilon_lower": Metric("one-run", most=math.inf),
}


def parse_ceilings(given: Mapping[str, Any] | Iterable[str]) -> dict[str, float]:
    """From {"auc": 0.6}, or from ["auc=0.6"]."""
    texts = [str(given)] if isinstance(given, str | int | float) else map(str, given)
    pairs = given.items() if isinstance(given, Mapping) else [text.partition("=")[::2] for text in texts]
    ceilings: dict[str, float] = {}
    for spelt, value in pairs:
        name = str(spelt).strip().lower().replace("-", "_")
        if value == "":
            raise InputError(f"a ceiling is written METRIC=VALUE, as in auc=0.6, not {spelt!r}")
        if name not in METRICS:
            raise InputError(f"there is no leakage metric {spelt!r}; {suggest(name, METRICS)}")
        if name in ceilings:
            raise InputError(f"the ceiling on {name} is given twice")
        ceilings[name] = _ceiling(name, str(value).strip())
    return ceilings


def _ceiling(name: str, text: str) -> float:
    metric = METRICS[name]
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"the ceiling on {name} must be a number such as 0.6, not {text!r}") from None
    if not metric.least <= value < metric.most:
        span = f"a fraction from {metric.least:g} to below 1" if metric.most == 1 else "finite, and 0 or more"
        raise InputError(f"the ceiling on {name} must be {span}, not {text}")
    return value


@dataclass(frozen=True)
class Finding:
    """One ceiling, on one target under one defense, by the attack that came out worst."""

    target: str
    defense: str
    metric: str
    ceiling: float
    outcome: Outcome
    reason: str
    attack: str = ""
    interval: Interval | None = None

    @property
    def measured(self) -> str:
        if self.interval is None:
            return "n/a"
        value, low, high = self.interval
        return f"{value:z.4f} ({low:z.4f} to {high:z.4f})" if high - low < math.inf else f"{value:z.4f}"


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding]

    @property
    def outcome(self) -> Outcome:
        """The worst of the findings. With no ceiling there is none, and nothing to miss."""
        return max((finding.outcome for finding in self.findings), key=_SEVERITY.index, default="pass")

    def section(self) -> Section:
        header = ["Verdict", "Target", "Defense", "Ceiling", "Measured (95% interval)", "Attack", "Why"]
        rows = [
            Row(
                [
                    f.outcome,
                    f.target,
                    f.defense,
                    f"{f.metric} ≤ {f.ceiling:g}",
                    f.measured,
                    f.attack,
                    f.reason,
                ],
                _TONES[f.outcome],
            )
            for f in self.findings
        ]
        note = "A pass holds against the attacks that ran; a stronger one may find more. Rates are fractions."
        return Section(
            f"Verdict: {self.outcome}", "", [Table("Ceilings", note, header, rows)] if rows else []
        )


def judge(
    records: Sequence[Record], ceilings: Mapping[str, float], *, accept_loss_only: bool = False
) -> Verdict:
    """Every ceiling, on every target and defense but the control. A claimed epsilon is a ceiling too."""
    models = grouped([r for r in records if not r.is_control] or records, lambda r: (r.target, r.defense))
    findings = [
        _worst(found, metric, ceiling, accept_loss_only)
        for found in models.values()
        for metric, ceiling in ceilings.items()
    ]
    return Verdict([*_contradictions(records), *findings])


def _contradictions(records: Sequence[Record]) -> Iterator[Finding]:
    for record in records:
        if record.guarantee and record.refutes_its_guarantee:
            claim = record.target, record.defense, "epsilon_lower", record.guarantee.epsilon
            reason = f"CONTRADICTION of the claimed ε on seed {record.seed}; suspect a bug in the defense"
            measured = float(record.metrics["epsilon_lower"])
            yield Finding(*claim, "fail", reason, record.attack, Interval(measured, measured, math.inf))


def _worst(records: Sequence[Record], metric: str, ceiling: float, accept_loss_only: bool) -> Finding:
    model = records[0].target, records[0].defense, metric, ceiling
    of_game = [record for record in records if record.game == METRICS[metric].game]
    entries = entries_of(record for record in of_game if record.status != "not_applicable")
    if records[0].is_control:
        return Finding(*model, "inconclusive", "only the untrained control was attacked")
    if not entries:
        why = "".join(f": {record.reason}" for record in of_game[:1])
        return Finding(*model, "inconclusive", f"no attack that measures {metric} ran{why}")
    findings = [Finding(*model, *_weigh(e, metric, ceiling), e.attack, _interval(e, metric)) for e in entries]
    worst = max(findings, key=lambda f: (_SEVERITY.index(f.outcome), f.interval.value if f.interval else 0))
    if worst.outcome != "pass":
        return worst
    failed = next((f"{r.attack} failed: {r.reason}" for r in records if r.status == "failed"), None)
    doubt = failed or (None if accept_loss_only else too_weak(entries))
    return (
        replace(worst, outcome="inconclusive", reason=f"below the ceiling, but {doubt}") if doubt else worst
    )


def _weigh(entry: Entry, metric: str, ceiling: float) -> tuple[Outcome, str]:
    interval = _interval(entry, metric)
    if interval is None:
        why = next((record.reason for record in entry.records if record.reason), f"it gave no {metric}")
        return "inconclusive", f"the attack did not finish: {why}"
    members, non_members = _rows(entry)
    if min(members, non_members) < FEWEST_ROWS:
        return "inconclusive", (
            f"too few rows: at least {FEWEST_ROWS} members and {METRICS[metric].non_members:,} non-members "
            f"are needed, and there are {members:,} and {non_members:,}"
        )
    if interval.low > ceiling or min(_own_ends(entry, metric, "_low"), default=-math.inf) > ceiling:
        return "fail", "above the ceiling" + (f", though {entry.problem}" if entry.problem else "")
    if doubt := entry.problem or blind_spot(entry, metric, ceiling) or _swapped(entry):
        return "inconclusive", doubt
    if interval.high <= ceiling:
        return "pass", "below the ceiling"
    return "inconclusive", _more_needed(entry, metric, ceiling, interval)


def _own_ends(entry: Entry, metric: str, end: str) -> list[float]:
    """One end of each seed's own interval. A measured epsilon is the lower end of its own."""
    column = metric if (metric, end) == ("epsilon_lower", "_low") else metric + end
    return list(entry.by_seed(column).values())


def _interval(entry: Entry, metric: str) -> Interval | None:
    """Over the rows, over the seeds, or the wider of both: seeds that agree do not make up for few rows."""
    over_seeds = entry.interval(metric)
    lows, highs = _own_ends(entry, metric, "_low"), _own_ends(entry, metric, "_high")
    if over_seeds is None or not (lows and highs):
        return over_seeds
    value, low, high = over_seeds
    if len(lows) == 1:
        return Interval(value, lows[0], highs[0])
    return Interval(value, max(0.0, min(low, fmean(lows))), min(1.0, max(high, fmean(highs))))


def _rows(entry: Entry) -> tuple[float, float]:
    """Members and non-members. A game that has neither is not limited by them."""
    scores = [record.details.get("score", {}) for record in entry.finished]
    members, non_members = (min(s.get(side, math.inf) for s in scores) for side in ("members", "non_members"))
    return members, non_members


def _swapped(entry: Entry) -> str | None:
    if (auc := _interval(entry, "auc")) and auc.high < BACKWARDS_AUC:
        return f"non-members look more like members than members do (AUC {auc.value:.3f}): are they swapped?"
    return None


def _more_needed(entry: Entry, metric: str, ceiling: float, interval: Interval) -> str:
    if math.isinf(interval.high):
        return "one seed gives no interval; run three or more"
    if any(metric in record.details.get("score", {}).get("hidden_by_ties", ()) for record in entry.finished):
        return "many rows share the score at the threshold, and drawing lots among them finds more members"
    value, straddles = interval.value, "the interval straddles the ceiling"
    ends = _own_ends(entry, metric, "_high" if value < ceiling else "_low")
    reach, gap = abs(fmean(ends) - value) if ends else 0.0, abs(ceiling - value)
    members, non_members = _rows(entry)
    if reach < gap or math.isinf(members):
        return f"{straddles}; more seeds would narrow it"
    # Intervals narrow with the square root of the rows, and the scarcer side sets their width.
    growth = 1.1 * (reach / max(gap, 1e-9)) ** 2
    each = growth * 2 / (1 / members + 1 / non_members)
    if reach > 0.5:  # No threshold could be placed, so the width says nothing about the rows needed.
        each = max(METRICS[metric].non_members, 2 * min(members, non_members))
    if each > 1e8:
        return f"{straddles}, and the figure is too near it for more rows to decide"
    needed = float(f"{max(each, METRICS[metric].non_members):.2g}")
    return (
        f"{straddles}; about {needed:,.0f} members and as many non-members are needed if the figure holds, "
        f"and there are {members:,} and {non_members:,}"
    )
