"""Boards and pictures of membership inference."""

from collections.abc import Sequence

import numpy as np

from leakgrid.core.record import Record
from leakgrid.games.membership.metrics import AUC, BY_PERSON, METRICS, TPR_AT_1PCT
from leakgrid.games.membership.roc_picture import roc_png
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import Entry, entries_of, grouped, leakage_board
from leakgrid.reports.plots import folded, mosaic, panels, report_style
from leakgrid.reports.results import Results
from leakgrid.reports.standings import worst_case

MOST_PANELS, MOST_CLASSES_SHOWN = 18, 20


def section(results: Results) -> Section:
    entries = entries_of(results.of_game("membership"))
    if not entries:
        return Section("Membership", "")
    blocks: list[Table | Picture] = [
        leakage_board(
            "Membership leakage",
            "Leakiest first. The rates are the share of members found while wrongly accusing 1% and 0.1% of "
            "the others; chance gives 1% and 0.1%.",
            entries,
            *METRICS,
            *(metric for metric in BY_PERSON.values() if any(e.by_seed(metric.column) for e in entries)),
        )
    ]
    if finished := [entry for entry in entries if entry.finished]:
        by_target = grouped(finished, lambda entry: entry.target).values()
        leakiest = [worst_case(group, AUC.column).finished[0] for group in by_target][:MOST_PANELS]
        blocks += [
            _curves(finished).shareable(),
            _over_rows([e for e in finished if not e.is_given]).shareable(),
            _by_class(leakiest),
            _most_exposed(leakiest),
        ]
        blocks += [picture for record in leakiest if (picture := _exposed_images(results, record))]
    return Section(
        "Membership inference: who was in the training data",
        "The attacker holds candidate rows and says which of them the model was trained on. This is leakage "
        "about single records, which differential privacy bounds.",
        [block for block in blocks if isinstance(block, Picture) or block.rows],
    )


def _over_rows(entries: Sequence[Entry]) -> Table:
    rows = []
    for entry in entries:
        record = entry.finished[0]
        figures = [metric.span(record.interval(metric.column) or ()) for metric in METRICS]
        rows.append(Row([*record.cell, *figures], "control" if entry.is_control else "plain"))
    note = "For each cell's first seed: 95% intervals over the candidate rows."
    return Table(
        "One model's intervals", note, ["Target", "Defense", "Attack", *(m.title for m in METRICS)], rows
    )


def _curves(entries: Sequence[Entry]) -> Picture:
    by_model = list(grouped(entries, lambda entry: (entry.target, entry.defense)).items())[:MOST_PANELS]
    curves = {
        "\n".join(map(folded, model)): {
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
    header = ["Target", "Defense", "Attack", "Class", "Rows", AUC.title, TPR_AT_1PCT.title]
    return Table("By class", note, header, rows)


def _most_exposed(records: Sequence[Record]) -> Table:
    rows = [
        Row(
            [
                *record.cell,
                found.get("place", str(found["row"])),
                found["class"],
                f"{found['non_members_above']:,}",
            ]
        )
        for record in records
        for found in record.details["score"]["most_exposed"]
    ]
    note = "The members that the attack was surest of, in the same cells. Rows of arrays count from 0."
    header = ["Target", "Defense", "Attack", "Row", "Class", "Non-members scored as high"]
    return Table("Most exposed records", note, header, rows)


def _exposed_images(results: Results, record: Record) -> Picture | None:
    images = results.tensors(record.answers).get("most_exposed")
    if images is None:
        return None
    with report_style():
        figure, (axes,) = panels(1, 0.6 * len(images), 0.6 * images.shape[-2] / images.shape[-1] + 0.3)
        mosaic(
            axes, images[None], [found["class"] for found in record.details["score"]["most_exposed"]], [""]
        )
        return Picture.of(
            f"Most exposed images of {record.target}", "These are private training rows.", figure
        )
