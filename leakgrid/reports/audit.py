"""The report on a user's own model: what the attacks found, and what was not tried."""

from leakgrid.core.record import Record
from leakgrid.reports import inversion
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.measures import ACCURACY, AUC, LIKENESS, QUESTIONS, TPR_AT_01PCT, TPR_AT_1PCT, Measure
from leakgrid.reports.results import Results

AS_GIVEN = "as given"
"""The defense of an audited model: whatever it was built with."""


def is_audit(results: Results) -> bool:
    return any(record.defense == AS_GIVEN for record in results.records)


def findings(results: Results) -> Section:
    first = results.records[0]
    failures = [f"{r.attack} failed: {r.reason}" for r in results.records if r.status == "failed"]
    doubts = dict.fromkeys([*failures, *(w for r in results.records for w in r.details.get("warnings", []))])
    tables = [
        Table(
            "Warnings",
            "No ceiling passes while one of these stands.",
            ["Warning"],
            [Row([doubt], "unsure") for doubt in doubts],
        ),
        _board(results, "membership", AUC, TPR_AT_1PCT, TPR_AT_01PCT),
        _board(results, "inversion", LIKENESS),
        Table(
            "Attacks that could not run",
            "They might find more.",
            ["Attack", "What it needs"],
            [Row([r.attack, r.reason or ""]) for r in results.records if r.status == "not_applicable"],
        ),
        Table("What was audited", "", ["", ""], [Row(fact) for fact in _facts(first)]),
    ]
    introduction = "An attack shows only what leaks at the least: a low figure is not proof of safety."
    return Section(f"What does {first.target} leak?", introduction, [t for t in tables if t.rows])


def swapped_layers(results: Results) -> Section:
    swaps = {r.target: r.metrics["layers_swapped"] for r in results.records if "layers_swapped" in r.metrics}
    rows = [Row([target, str(swapped)]) for target, swapped in swaps.items()]
    note = "DP-SGD cannot train these layers. Every defense got the same changed network, and so did none."
    return Section(
        "Your network", "", [Table("Layers swapped", note, ["Target", "Swaps"], rows)] if rows else []
    )


def _reconstructions(results: Results) -> Section:
    pictures = [block for block in inversion.section(results).blocks if isinstance(block, Picture)]
    return Section("What the attacker drew", "", pictures)


def _board(results: Results, game: str, *measures: Measure) -> Table:
    question, column = QUESTIONS[game], measures[0].column
    finished = [record for record in results.of_game(game) if record.status == "ok"]
    finished.sort(key=lambda record: -float(record.metrics[column]))
    rows = [
        Row(
            [r.attack, *(_show(r, m) for m in measures), f"{r.queries:,}"], "unsure" if r.warning else "plain"
        )
        for r in finished
    ]
    if finished and "model_free_auc" in finished[0].metrics:
        baseline = _show(finished[0], Measure("model_free_auc", "", 3))
        rows.append(Row(["control: the rows alone, no model", baseline, "", "", "0"], "control"))
    header = ["Attack", *(measure.title for measure in measures), "Queries"]
    return Table(question.title, f"{question.scale} Brackets hold 95% intervals.", header, rows)


def _show(record: Record, measure: Measure) -> str:
    value, low, high = (float(record.metrics[measure.column + end]) for end in ("", "_low", "_high"))
    return f"{measure.number(value)} ({measure.number(low)} to {measure.number(high)})"


def _facts(record: Record) -> list[tuple[str, str]]:
    facts = [(str(name), str(fact)) for name, fact in record.details.get("audit", {}).items()]
    if "accuracy" not in record.metrics:
        return facts
    inside, outside = (ACCURACY.number(float(record.metrics[key])) for key in ("member_accuracy", "accuracy"))
    return [*facts, ("Accuracy", f"{inside} on members, {outside} on non-members")]


SUMMARY = [findings]
SECTIONS = [findings, _reconstructions]
