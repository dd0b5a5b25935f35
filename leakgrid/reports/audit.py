"""The report on a user's own model: what the attacks found, and what was not tried."""

from collections.abc import Sequence

from leakgrid.core.record import Record
from leakgrid.reports import inversion
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.measures import ACCURACY, AUC, LIKENESS, QUESTIONS, TPR_AT_01PCT, TPR_AT_1PCT, Measure
from leakgrid.reports.plots import log_axis, panels, shared_legend
from leakgrid.reports.results import Results

AS_GIVEN = "as given"
"""The defense of an audited model: whatever it was built with."""
MOST_CLASSES_SHOWN = 20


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
        Table("What was audited", "", ["Fact", "Value"], [Row(fact) for fact in _facts(first)]),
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


def _rows_and_classes(results: Results) -> Section:
    finished = [record for record in results.of_game("membership") if record.status == "ok"]
    if not finished:
        return Section("Who is exposed", "")
    strongest = max(finished, key=lambda record: float(record.metrics[AUC.column]))
    score, measures = strongest.details["score"], (AUC, TPR_AT_1PCT)
    exposed = [Row([r["place"], r["class"], f"{r['non_members_above']:,}"]) for r in score["most_exposed"]]
    by_class = [
        Row([found["class"], f"{found['rows']:,}", *(m.span(found[m.column]) for m in measures)])
        for found in sorted(score["by_class"], key=lambda found: -found[AUC.column][0])[:MOST_CLASSES_SHOWN]
    ]
    tables = [
        Table("Most exposed members", "", ["Where", "Class", "Non-members scored as high"], exposed),
        Table("Leakiest classes", "", ["Class", "Rows", *(m.title for m in measures)], by_class),
    ]
    introduction = f"The tables are those of the attack with the highest AUC: {strongest.attack}."
    return Section("Who is exposed", introduction, [_curves(finished), *tables])


def _curves(records: Sequence[Record]) -> Picture:
    figure, (axes,) = panels(1, 4.2, 3.8)
    for record in records:
        axes.plot(*zip(*record.details["score"]["roc"], strict=True), label=record.attack)
    lowest = min(0.1, records[0].details["score"]["roc"][0][0])
    axes.plot([lowest, 1], [lowest, 1], color="0.6", linewidth=0.8, label="chance")
    for which in "xy":
        log_axis(axes, which)
    axes.set(xlabel="False-positive rate", ylabel="True-positive rate", xlim=(lowest, 1), ylim=(lowest, 1))
    shared_legend(figure)
    return Picture.of("ROC curves", "The left edge is where an attacker is sure.", figure)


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
    if game == "membership" and finished and "model_free_auc" in finished[0].metrics:
        baseline = _show(finished[0], Measure("model_free_auc", "", 3))
        rows.append(Row(["control: the rows alone, no model", baseline, "", "", "0"], "control"))
    header = ["Attack", *(measure.title for measure in measures), "Queries"]
    return Table(question.title, f"{question.scale} Brackets hold 95% intervals.", header, rows)


def _show(record: Record, measure: Measure) -> str:
    return measure.span([float(record.metrics[measure.column + end]) for end in ("", "_low", "_high")])


def _facts(record: Record) -> list[tuple[str, str]]:
    facts = [(str(name), str(fact)) for name, fact in record.details.get("audit", {}).items()]
    if "accuracy" not in record.metrics:
        return facts
    inside, outside = (ACCURACY.number(float(record.metrics[key])) for key in ("member_accuracy", "accuracy"))
    return [*facts, ("Accuracy", f"{inside} on members, {outside} on non-members")]


SUMMARY = [findings]
SECTIONS = [findings, _rows_and_classes, _reconstructions]
