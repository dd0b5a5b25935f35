"""What must be known of an exported model: its rows, its guarantee, and what was measured on which model."""

import json
import re
from collections.abc import Sequence
from typing import cast

from leakgrid.benchmark.export.stored import StoredModel
from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.notice import joined
from leakgrid.core.record import PUBLIC_CAVEATS, Record, Training
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate.choice import gap_in_guarantee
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


def sections(records: Sequence[Record], stored: StoredModel) -> list[Section]:
    """`records` are all those of the model's target, defense and seed, beginning with its own."""
    first, training = records[0], cast(Training, records[0].training)
    remarks = {
        f"The defense is {_without_folders(first.defense)}.": True,
        f"It was trained on {training}, and on none of the rows that were held out to measure it.": True,
        "To train on all of them, add an attack such as knockoff to the grid.": training.share == "half",
        "Its scales and categories come from held-out private rows, and the file shows them.": (
            stored.data.withheld and not first.guarantee and not stored.has_pictures
        ),
        f"Its layers differ from those of your function: {first.metrics.get('layers_swapped')}.": (
            "layers_swapped" in first.metrics
        ),
        "An output defense does nothing against someone who holds the file, so serve only its answers.": (
            first.settings["outputs"]
        ),
        "The run warned that its figures are in doubt; its report says why.": any(
            r.warnings for r in records
        ),
    }
    header = ["Measure", "Figure (95% interval)", "Attack", "Measured on"]
    return [
        Section("Training", " ".join(remark for remark, holds in remarks.items() if holds)),
        Section("Guarantee", _guarantee(first)),
        Section("What was measured", "", [Table("Figures", MEASURED, header, _figures(records))]),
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
    return f"---\n{lines}---\n\n" + render.markdown(
        name, [*sections(records, stored), Section("How to use it", USE)]
    )


def _guarantee(record: Record) -> str:
    if not (guarantee := record.guarantee):
        return "This model has no guarantee of differential privacy, and so no ε."
    if (epsilon := record.stated_epsilon) is None:
        return f"Its ε has a caveat that may make it private, so only the results folder gives it. {UNIT}"
    accountant = guarantee.accountant
    accountant = accountant if guarantee.is_public else f"{accountant.partition(',')[0]}, in the worst case"
    text = (
        f"Training spent ε = {epsilon:.4g} at δ = {guarantee.delta:g}, by the accountant {accountant}. {UNIT}"
    )
    if gap := gap_in_guarantee(record):
        text += f" Do not rely on that ε: {gap}."
    caveats = joined((caveat for caveat in guarantee.caveat if caveat.kind in PUBLIC_CAVEATS), ", ")
    return f"{text} {CHOOSING}" + f" Caveats: {caveats}." * bool(caveats)


def _figures(records: Sequence[Record]) -> list[Row]:
    own = to_release(records)

    def row(metric: Metric, record: Record, attack: str) -> Row:
        found, is_own = record.interval(metric.column), any(record.training == each.training for each in own)
        figure = metric.span(found) if found else metric.number(float(record.metrics[metric.column]))
        model = "this model" if is_own else f"a sibling, trained on {record.training}"
        return Row([metric.title, figure, _without_folders(attack), model])

    rows = [row(ACCURACY, own[0], "")]
    for metric in dict.fromkeys(m for q in in_order(QUESTIONS) for m in q.metrics if m.chance is not None):
        if measuring := [record for record in records if metric.column in record.metrics]:
            worst = max(measuring, key=lambda record: float(record.metrics[metric.column]))
            rows.append(row(metric, worst, worst.attack))
    failed = [_without_folders(record.attack) for record in records if record.status == "failed"]
    return rows + [Row(["Not known", "the attack did not finish", attack, ""], "unsure") for attack in failed]


def _without_folders(label: str) -> str:
    """
    >>> _without_folders("/home/me/work/mine.py:Mine(least=0.2) + rounding(decimals=1)")
    'mine.py:Mine(least=0.2) + rounding(decimals=1)'
    """
    return " + ".join(re.sub(r"^.*/(?=[^/]*\.py:)", "", step) for step in label.split(" + "))
