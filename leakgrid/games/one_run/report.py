"""The measured lower bound on epsilon, beside the claimed one."""

from leakgrid.core.metric import ACCURACY
from leakgrid.games.one_run.metrics import EPSILON_GAUSSIAN, EPSILON_LOWER, EPSILON_POWER
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Results

BOUNDS = EPSILON_LOWER, EPSILON_GAUSSIAN, EPSILON_POWER


def section(results: Results) -> Section:
    rows = []
    for entry in results.entries("one-run"):
        finding, tone = _finding(entry)
        scores = [record.details["score"] for record in entry.finished]
        right = ", ".join(f"{score['correct']}/{score['guesses']}" for score in scores)
        figures = entry.epsilon, *map(entry.show, BOUNDS), right, entry.show(ACCURACY)
        rows.append(Row([*entry.cell, finding, *figures], tone))
    bounds = [metric.title for metric in BOUNDS]
    header = ["Target", "Defense", "Attack", "Finding", "Claimed ε", *bounds, "Right", "Accuracy"]
    note = (
        "Each seed's bound holds with 95% confidence, so a true claim is flagged on at most 5% of seeds. "
        "If Gaussian is tighter, but assumes a Gaussian trade-off curve, and refutes nothing. "
        "Power is what the same audit shows on a model that is not private. It cannot test a higher claim."
    )
    return Section.of(
        "Auditing ε: the claim against a measurement",
        "Made-up rows are planted by the toss of a coin, and the attacker guesses which. Many correct "
        "guesses prove a lower bound on ε. It can refute a claim, but never confirm one.",
        Table("Measured and claimed ε", note, header, rows).shareable(),
    )


def _finding(entry: Entry) -> tuple[str, Tone]:
    if refuted := sum(record.refutes_its_guarantee for record in entry.finished):
        return f"CONTRADICTION on {refuted} of {len(entry.records)} seeds", "bad"
    if entry.problem:
        return f"Inconclusive: {entry.problem}", "unsure"
    if entry.is_control:
        return "Control", "control"
    claims = [record.guarantee.epsilon for record in entry.finished if record.guarantee]
    if not claims:
        return "No claim to test", "plain"
    ceiling = entry.finished[0].details["score"]["ceiling"]
    if min(claims) >= ceiling:
        return f"Untested: these guesses can show at most {ceiling:.2f}", "unsure"
    return "Not refuted", "plain"
