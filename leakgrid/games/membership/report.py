"""Boards and pictures of membership inference."""

from collections.abc import Sequence

import numpy as np
import torch

from leakgrid.core.record import Record
from leakgrid.games.membership.metrics import AUC, BY_PERSON, METRICS, TPR_AT_1PCT
from leakgrid.games.membership.roc_picture import roc_png
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import Entry, finished, grouped, leakage_board, measuring
from leakgrid.reports.plots import mosaic, panels, report_style, wrapped
from leakgrid.reports.results import Results, stored_tensors
from leakgrid.reports.standings import worst_case
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import auc_difference

MOST_PANELS, MOST_CLASSES_SHOWN = 18, 20
CELL = "Target", "Defense", "Attack"


def section(results: Results) -> Section:
    entries = results.entries("membership")
    done = finished(entries)
    by_target = grouped(done, lambda entry: entry.target).values()
    leakiest = [worst_case(group, AUC.column).finished[0] for group in by_target][:MOST_PANELS]
    by_person = [metric for metric in BY_PERSON.values() if measuring(metric, entries)]
    note = (
        "Leakiest first. The rates are the share of members found while wrongly accusing 1% and 0.1% of "
        "the others; chance gives 1% and 0.1%."
    )
    return Section.of(
        "Membership inference: who was in the training data",
        "The attacker holds candidate rows and says which of them the model was trained on. This is leakage "
        "about single records, which differential privacy bounds.",
        leakage_board("Membership leakage", note, entries, *METRICS, *by_person),
        _curves(done).shareable() if done else None,
        _over_rows(finished(results.trained().entries("membership"))).shareable(),
        _by_class(leakiest),
        _most_exposed(leakiest),
        *(_exposed_images(results, record) for record in leakiest),
    )


def paired_auc(first: Record, second: Record) -> Interval | None:
    """The first's AUC less the second's, if they are of the same rows. Their paths must be absolute."""
    people = {record.details["score"].get("people") for record in (first, second)}
    evidence = stored_tensors(first.evidence), stored_tensors(second.evidence)
    answers = stored_tensors(first.answers), stored_tensors(second.answers)
    if len(people) > 1 or None in people or not all((*evidence, *answers)):
        return None
    if not torch.equal(answers[0]["rows"], answers[1]["rows"]):
        return None
    return auc_difference(evidence[0]["scores"], evidence[1]["scores"], answers[0]["members"])


def _over_rows(entries: Sequence[Entry]) -> Table:
    rows = []
    for entry in entries:
        record = entry.finished[0]
        figures = [metric.span(record.interval(metric.column) or ()) for metric in METRICS]
        rows.append(Row([*record.cell, *figures], "control" if entry.is_control else "plain"))
    note = "For each cell's first seed: 95% intervals over the candidate rows."
    return Table("One model's intervals", note, [*CELL, *(metric.title for metric in METRICS)], rows)


def _curves(entries: Sequence[Entry]) -> Picture:
    by_model = list(grouped(entries, lambda entry: (entry.target, entry.defense)).items())[:MOST_PANELS]
    curves = {
        "\n".join(map(wrapped, model)): {
            entry.attack: np.mean([record.details["score"]["roc"] for record in entry.finished], axis=0)
            for entry in group
        }
        for model, group in by_model
    }
    note = "Means over seeds. The grey diagonal is chance; the left edge is where an attacker is sure."
    return Picture("ROC curves", note, roc_png(curves))


def _by_class(records: Sequence[Record]) -> Table:
    rows = []
    for record in records:
        leakiest = sorted(record.details["score"]["by_class"], key=lambda found: -found["auc"][0])
        for found in leakiest[:MOST_CLASSES_SHOWN]:
            figures = [metric.span(found[metric.column]) for metric in (AUC, TPR_AT_1PCT)]
            rows.append(Row([*record.cell, found["class"], f"{found['rows']:,}", *figures]))
    note = f"The leakiest cell of each target, on its first seed; at most {MOST_CLASSES_SHOWN} classes."
    return Table("By class", note, [*CELL, "Class", "Rows", AUC.title, TPR_AT_1PCT.title], rows)


def _most_exposed(records: Sequence[Record]) -> Table:
    rows = []
    for record in records:
        for found in record.details["score"]["most_exposed"]:
            place = found.get("place", str(found["row"]))
            rows.append(Row([*record.cell, place, found["class"], f"{found['non_members_above']:,}"]))
    note = "The members that the attack was surest of, in the same cells. Rows of arrays count from 0."
    return Table("Most exposed records", note, [*CELL, "Row", "Class", "Non-members scored as high"], rows)


def _exposed_images(results: Results, record: Record) -> Picture | None:
    images = results.tensors(record.answers).get("most_exposed")
    if images is None:
        return None
    title = f"Most exposed images of {record.target}"
    classes = [found["class"] for found in record.details["score"]["most_exposed"]]
    with report_style():
        figure, (axes,) = panels(1, 0.6 * len(images), 0.6 * images.shape[-2] / images.shape[-1] + 0.3)
        mosaic(axes, images[None], classes, [""])
        return Picture.of(title, "These are private training rows.", figure)
