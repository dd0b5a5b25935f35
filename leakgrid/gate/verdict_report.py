"""The report's opening: the verdict, each defense against each kind of leak, and what to do next."""

import math

from leakgrid.gate.advice import steps
from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.findings import JUDGED, SEVERITY, TONES
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.overruling import ALL_PASSED
from leakgrid.reports.overview import matrix, standings_by_question
from leakgrid.reports.results import Results


def section(results: Results, verdict: Verdict, *, remark: str = "") -> Section:
    found = standings_by_question(results)
    leaking = sum(any(standing.leaks for standing in standings) for _, standings in found)
    title, text, tone = _judged(verdict) if verdict.findings else _unjudged(leaking, len(found))
    if failed := sum(record.status == "failed" for record in results.records):
        cells = f"{failed:,} of {len(results.records):,} cells"
        text += f" {cells} did not finish, and say nothing about leakage."
    tables = [matrix(found), ceilings(verdict), _next_steps(results, verdict)]
    return Section.of(title, f"{text} {remark}".strip(), *tables, tone=tone)


def ceilings(verdict: Verdict) -> Table:
    header = ["Verdict", "Target", "Defense", "Ceiling", "Measured (95% interval)", "Attack", "Why"]
    rows = []
    for found in sorted(verdict.findings, key=lambda found: -SEVERITY.index(found.outcome)):
        most = "(not shared)" if math.isnan(found.ceiling) else f"{found.ceiling:g}"
        figures = f"{found.metric} {'≥' if found.is_floor else '≤'} {most}", found.measured
        cells = [found.outcome, *found.model, *figures, found.attack, found.reason]
        rows.append(Row(cells, TONES[found.outcome]))
    metrics = [JUDGED[column] for column in dict.fromkeys(found.metric for found in verdict.findings)]
    note = "A ceiling is the most that a figure may be. Rates are fractions."
    return Table("Ceilings", note, header, rows, True, metrics).shareable()


def _judged(verdict: Verdict) -> tuple[str, str, Tone]:
    outcomes = [found.outcome for found in verdict.findings]
    count = f"{outcomes.count(verdict.outcome)} of {len(outcomes)} checks" if outcomes[1:] else "the check"
    text = {
        "pass": f"{ALL_PASSED} That holds against the attacks that ran; a stronger one may find more.",
        "fail": f"Do not release as it is: {count} failed.",
        "inconclusive": f"Do not release yet: the evidence does not settle {count}. This is not a pass.",
    }[verdict.outcome]
    first = verdict.findings[outcomes.index(verdict.outcome)]
    if verdict.outcome != "pass" and first.interval:
        metric = JUDGED[first.metric]
        figure = f"{metric.title} is {metric.number(first.interval.value)}"
        most = "that is not shared" if math.isnan(first.ceiling) else f"of {metric.number(first.ceiling)}"
        limit = "floor" if first.is_floor else "ceiling"
        text += f" For {first.target} ({first.defense}), {figure}, against a {limit} {most}."
    if verdict.accepts_weak_attacks:
        text += " Weak attacks were accepted as evidence, with --accept-loss-only."
    return f"Verdict: {verdict.outcome}", text, TONES[verdict.outcome]


def _unjudged(leaking: int, tested: int) -> tuple[str, str, Tone]:
    text = "No ceiling was set, so nothing passed or failed. To gate a release, give --max METRIC=VALUE."
    if not leaking:
        return "No leak was shown, which is not a pass", text, "unsure"
    if leaking < tested:
        title = f"The attacks found {leaking} of the {tested} kinds of leak tested"
        return title, f"The others are not cleared. {text}", "bad"
    kinds = "the one kind" if tested == 1 else "both kinds" if tested == 2 else f"all {tested} kinds"
    return f"The attacks found {kinds} of leak tested", text, "bad"


def _next_steps(results: Results, verdict: Verdict) -> Table:
    rows = [Row(step) for step in steps(results, verdict)]
    note = "Words in capitals are yours to fill in."
    note += " To change a suite, save the grid under Method and run that."
    return Table("What to do next", note, ["For", "Do this", "Command"], rows, prose=True)
