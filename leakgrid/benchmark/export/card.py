"""What must be known of an exported model: its rows, its guarantee, and what was measured on which model."""

import json
from collections.abc import Sequence
from typing import cast

from leakgrid.benchmark.export.stored import StoredModel
from leakgrid.benchmark.sharing import PUBLIC_CAVEATS
from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.notice import joined
from leakgrid.core.record import SEEDED_CAVEAT, Record, Training
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports import render
from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.scorecard.rows import in_order
from leakgrid.reports.who_pays import to_release

CHOOSING = (
    "That ε is for training this one model. Choosing among several models of the same rows, by figures from "
    "private rows, spends privacy beyond it, and so does releasing another of them."
)
UNIT = "One protected unit is one row of the training data, so a person with several rows is protected less."
MEASURED = (
    "An attack shows that something leaks, never that nothing does. These figures are computed from private "
    "rows, and no ε covers them."
)
USE = (
    "The weights are the state_dict of the network that config.json names. That file also gives the classes, "
    "in the order of the logits, and how each column is encoded. A number that is not finite is replaced by "
    "missing. It then becomes (value - centre) / unit, is held within the limit on either side, and passes "
    "through asinh if that is set. Unless they are given, centre and missing are 0, and unit is 1. A "
    "category becomes one-hot, and an unknown one all zeros. Pictures have one rule for all their pixels, "
    "and their channels come first."
)


def sections(records: Sequence[Record]) -> list[Section]:
    """`records` are all those of the model's target, defense and seed, beginning with its own."""
    first, training = records[0], cast(Training, records[0].training)
    rows = f"It was trained on {training}, and on none of the rows that were held out to measure it."
    if training.share == "half":
        rows += " To train on all of them, add an attack such as knockoff to the grid."
    warnings = "".join(
        f" A warning stands: {warning}." for warning in dict.fromkeys(r.warning for r in records) if warning
    )
    table = Table(
        "Figures", MEASURED, ["Measure", "Figure (95% interval)", "Attack", "Measured on"], _figures(records)
    )
    if first.settings["outputs"]:
        rows += (
            " An output defense does nothing against someone who holds the file, so serve only its answers."
        )
    return [
        Section("Training", f"The defense is {first.defense}. {rows}{warnings}"),
        Section("Guarantee", _guarantee(first)),
        Section("What was measured", "", [table]),
    ]


def model_card(records: Sequence[Record], stored: StoredModel) -> str:
    """In Hugging Face's format. Its front matter is YAML, of which JSON is a part."""
    first, task = records[0], "image-classification" if stored.has_pictures else "tabular-classification"
    name, data = (first.settings[part]["name"].rpartition("/")[2] for part in ("target", "data"))
    metrics = [{"type": ACCURACY.column, "value": first.metrics[ACCURACY.column]}]
    result = {"task": {"type": task}, "dataset": {"type": data, "name": data}, "metrics": metrics}
    front = {
        "library_name": "pytorch",
        "pipeline_tag": task,
        "tags": ["leakgrid", *["differential-privacy"] * bool(first.guarantee)],
        "model-index": [{"name": name, "results": [result]}],
    }
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in front.items())
    return f"---\n{lines}---\n\n" + render.markdown(name, [*sections(records), Section("How to use it", USE)])


def _guarantee(record: Record) -> str:
    if not (guarantee := record.guarantee):
        return "This model has no guarantee of differential privacy, and so no ε."
    epsilon, accountant, caveats = f"{guarantee.epsilon:.4g}", guarantee.accountant, guarantee.caveat
    if {caveat.kind for caveat in caveats} - PUBLIC_CAVEATS:  # It may follow from the private rows.
        worst = record.metrics.get("epsilon_independent")
        if worst is None:
            return f"Its ε has a caveat that may make it private, so only the results folder gives it. {UNIT}"
        epsilon, accountant = f"{worst:.4g}", f"{accountant.partition(',')[0]}, in the worst case"
        caveats = tuple(caveat for caveat in caveats if caveat.kind in PUBLIC_CAVEATS)
    text = f"Training spent ε = {epsilon} at δ = {guarantee.delta:g}, by the accountant {accountant}. {UNIT}"
    if SEEDED_CAVEAT in caveats:
        text += " Its noise was seeded, so the ε does not hold against anyone who knows or guesses the seed."
    others = joined((caveat for caveat in caveats if caveat != SEEDED_CAVEAT), ", ")
    return f"{text} {CHOOSING}" + f" Caveats: {others}." * bool(others)


def _figures(records: Sequence[Record]) -> list[Row]:
    own = to_release(records)

    def row(metric: Metric, record: Record, attack: str) -> Row:
        found = record.interval(metric.column)
        figure = metric.span(found) if found else metric.number(float(record.metrics[metric.column]))
        is_own = any(record.training == each.training for each in own)
        return Row(
            [
                metric.title,
                figure,
                attack,
                "this model" if is_own else f"a sibling, trained on {record.training}",
            ]
        )

    rows = [row(ACCURACY, own[0], "")]
    for metric in dict.fromkeys(m for q in in_order(QUESTIONS) for m in q.metrics if m.chance is not None):
        if measuring := [record for record in records if metric.column in record.metrics]:
            worst = max(measuring, key=lambda record: float(record.metrics[metric.column]))
            rows.append(row(metric, worst, worst.attack))
    failed = (record for record in records if record.status == "failed")
    return rows + [
        Row(["Not known", "the attack did not finish", record.attack, ""], "unsure") for record in failed
    ]
