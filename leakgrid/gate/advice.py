"""What to do about each ceiling that did not pass, with the command that does it."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from leakgrid.core.metric import Metric
from leakgrid.core.record import Record
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.findings import JUDGED, Cause, Finding
from leakgrid.gate.grid_terms import in_grid_terms
from leakgrid.reports.boards import grouped
from leakgrid.reports.commands import again, without_options
from leakgrid.reports.overview import short_names, standings_by_question
from leakgrid.reports.results import Results
from leakgrid.reports.standings import MORE_SEEDS, STRONGER

MOST_NAMED = 3
PLACEHOLDERS = {
    "--members": "MEMBERS",
    "--non-members": "NON-MEMBERS",
    "--train": "FILE.py:FUNCTION",
    "--references": "16",
    "--base": "BASE-MODEL",
    "--canaries": "CANARIES.json",
    "--inversion-queries": "32000",
}
"""The options that an attack may say it lacks."""
ACTIONS = {
    Cause.CLAIM: "Do not publish this ε. Mend what the Why column names, train again, and repeat the audit.",
    Cause.CONTROL_ONLY: "Add the defense none to the grid, or the one that you mean to release.",
    Cause.CRASHED: "Mend the error that stopped the attack, and run again.",
    Cause.FEW_ROWS: "Give at least as many rows as the Why column asks for, and run again.",
    Cause.WARNING: "Mend what the Why column names, and run again.",
    Cause.CLASS: "Give that class more rows, merge it with another, or make the model overfit less.",
    Cause.INACCURATE: "Choose a defense that costs less accuracy, or train on more rows.",
    Cause.OVERSPENT: "Lower the defense's epsilon, and run again.",
    Cause.NO_GUARANTEE: "Train with dp-sgd or pate, and leave the other defenses out of this grid.",
    Cause.ONE_SEED: MORE_SEEDS,
    Cause.STRADDLES: "Add the rows or the seeds that the Why column asks for, and run again.",
}
KEEP_PRIVATE = "Keep the model's file private, and audit its answers alone"
RENEW = "Find the change that moved the figure. If it was meant, or if you add seeds, renew the baseline."


class Step(NamedTuple):
    about: str
    action: str
    command: str


def steps(results: Results, verdict: Verdict) -> list[Step]:
    """Where there are ceilings they decide, so a defense's unsure standing calls for nothing."""
    if verdict.findings:
        return ceiling_steps(results, verdict) + crash_steps(results)
    advised = [(q.game, s.advice) for q, found in standings_by_question(results) for s in found if s.advice]
    if any(record.protocol for record in results.records):
        # The protocol fixes the seeds and the budgets.
        advised = [(game, action) for game, action in advised if action not in (MORE_SEEDS, STRONGER)]
    return _merged(Step(*each, again(results)) for each in advised) + crash_steps(results)


def ceiling_steps(results: Results, verdict: Verdict) -> list[Step]:
    unmet = sorted((f for f in verdict.findings if f.outcome != "pass"), key=lambda f: f.outcome != "fail")
    several = len({f.model for f in verdict.findings}) > 1
    models = short_names(f.target for f in unmet)
    names = {f: f"{f.metric} of {models[f.target]}, {f.defense}" if several else f.metric for f in unmet}
    return _merged(Step(names[found], *_advice(found, results, verdict)) for found in unmet)


def crash_steps(results: Results) -> list[Step]:
    attacks = (record.attack for record in results.records if record.status == "failed")
    return _merged(Step(attack, ACTIONS[Cause.CRASHED], again(results)) for attack in attacks)


def baseline_step(results: Results, baseline: Path) -> Step:
    kept = without_options(results.command[1:], "--baseline", "--fail-on", "--junit", "--out")
    run = shlex.join(["leakgrid", "run", *kept, "--out", "renewed"])
    copy = shlex.join(["cp", "renewed/results.csv", str(baseline)])
    return Step("the baseline", RENEW, f"{run} && {copy}")


def _merged(found: Iterable[Step]) -> list[Step]:
    """One step for all that call for the same."""
    merged = []
    for (action, command), group in grouped(found, lambda step: step[1:]).items():
        names = list(dict.fromkeys(step.about for step in group))
        more = f"; and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        merged.append(Step("; ".join(names[:MOST_NAMED]) + more, action, command))
    return merged


def _advice(found: Finding, results: Results, verdict: Verdict) -> tuple[str, str]:
    """The action and the command. An audit takes options, where a grid must be edited."""
    metric = JUDGED[found.metric]
    match found.cause:
        case Cause.ABOVE:
            return _against_leak(found, metric, verdict), again(results)
        case Cause.STORED_ROWS if results.is_audit:
            return f"{KEEP_PRIVATE}.", again(results, [("--release", "answers")], drop="--release")
        case Cause.STORED_ROWS:
            return f'{KEEP_PRIVATE}: set release = "answers" in the grid.', again(results)
        case Cause.UNASKED if results.is_audit:
            return "Name the column to measure.", again(results, [(metric.needs, "COLUMN")])
        case Cause.UNASKED:
            return in_grid_terms(f"Name a column in the grid, with {metric.needs}."), again(results)
        case Cause.NOISY:
            return "Audit the model without the noisy defense.", again(results, drop="--defense")
        case Cause.WEAK | Cause.NOT_RUN:
            return _stronger_attack(found, metric, results)
        case Cause.CLAIM if found.outcome == "inconclusive":
            return ACTIONS[Cause.WARNING], again(results)
    return ACTIONS[found.cause], again(results)


def _against_leak(found: Finding, metric: Metric, verdict: Verdict) -> str:
    by_defense = grouped((f for f in verdict.findings if f.target == found.target), lambda f: f.defense)
    if passing := [name for name, group in by_defense.items() if all(f.outcome == "pass" for f in group)]:
        return f"Use {passing[0]} instead, which passes every ceiling here. Then check it alone."
    return f"{metric.remedy} Then test the new model."


def _stronger_attack(found: Finding, metric: Metric, results: Results) -> tuple[str, str]:
    records = [r for r in results.records if r.model == found.model]
    question = next(question for question in QUESTIONS if metric in question.metrics)
    advised = metric.attack or question.metric.attack
    able = [r for r in records if metric.column in r.clears or _name(r) == advised]
    if any(record.status == "ok" for record in able):
        return "The attack was too weak for a pass. Strengthen it as the Why column says.", again(results)
    if able:
        return _what_it_lacks(min(able, key=lambda record: _name(record) != advised), results)
    if not advised:
        return f"Add an attack that can clear {metric.column}.", "leakgrid list"
    if not results.is_audit:
        return f"Add the attack {advised} to the grid.", again(results)
    # One --attack takes the place of all the usual ones.
    named = any(word.startswith("--attack") for word in results.command)
    kept = [] if named else [_name(r) for r in records if r.status == "ok" and not r.added]
    return f"Run {advised} too.", again(results, [("--attack", a) for a in dict.fromkeys([*kept, advised])])


def _what_it_lacks(record: Record, results: Results) -> tuple[str, str]:
    options = record.reason.fields.get("options", []) if record.reason else []
    flags = [flag for flag in options if flag in PLACEHOLDERS]
    action = f"Let {_name(record)} run: {record.reason}."
    if not results.is_audit:
        return action, again(results)
    words = without_options(results.command, *flags)
    if "--members" in flags:  # A table of predictions must give way to the model itself.
        words = ["MODEL" if Path(word).name == record.target else word for word in words]
    return action, again(replace(results, command=tuple(words)), [(f, PLACEHOLDERS[f]) for f in flags])


def _name(record: Record) -> str:
    return record.attack.partition("(")[0]
