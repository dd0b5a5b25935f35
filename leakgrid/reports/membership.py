"""Boards and pictures of membership inference."""

from collections.abc import Sequence

import numpy as np

from leakgrid.core.record import Record
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import Entry, entries_of, grouped, leakage_board
from leakgrid.reports.measures import AUC, TPR_AT_01PCT, TPR_AT_1PCT, Measure
from leakgrid.reports.plots import line_style, log_axis, mosaic, panels, shared_legend
from leakgrid.reports.results import Results
from leakgrid.reports.verdicts import worst_case
from leakgrid.stats.intervals import Interval

MOST_TARGETS_DRAWN, MOST_CLASSES_SHOWN = 12, 20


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
            AUC,
            TPR_AT_1PCT,
            TPR_AT_01PCT,
        )
    ]
    by_target = list(grouped((e for e in entries if e.finished), lambda entry: entry.target).values())
    if by_target := by_target[:MOST_TARGETS_DRAWN]:
        leakiest = [worst_case(group, AUC.column).finished[0] for group in by_target]
        blocks += [_curves(by_target), _over_rows(by_target), _by_class(leakiest), _most_exposed(leakiest)]
        blocks += [picture for record in leakiest if (picture := _exposed_images(results, record))]
    return Section(
        "Membership inference: who was in the training data",
        "The attacker holds candidate rows and says which of them the model was trained on. This is leakage "
        "about single records, which differential privacy bounds.",
        blocks,
    )


def _spanned(measure: Measure, interval: Sequence[float]) -> str:
    value, low, high = map(measure.number, Interval(*interval))
    return f"{value} ({low} to {high})"


def _over_rows(by_target: Sequence[Sequence[Entry]]) -> Table:
    measures = AUC, TPR_AT_1PCT, TPR_AT_01PCT
    rows = []
    for entry in (entry for group in by_target for entry in group):
        record = entry.finished[0]
        ends = ("", "_low", "_high")
        figures = [_spanned(m, [float(record.metrics[m.column + end]) for end in ends]) for m in measures]
        rows.append(Row([*record.cell, *figures], "control" if entry.is_control else "plain"))
    note = "For each cell's first seed: 95% intervals over the candidate rows."
    return Table(
        "One model's intervals", note, ["Target", "Defense", "Attack", *(m.title for m in measures)], rows
    )


def _curves(by_target: Sequence[Sequence[Entry]]) -> Picture:
    entries = [entry for group in by_target for entry in group]
    figure, all_axes = panels(len(by_target), 4.2, 3.8)
    for axes, group in zip(all_axes, by_target, strict=True):
        lowest = 1.0
        for entry in group:
            curve = np.mean([record.details["score"]["roc"] for record in entry.finished], axis=0)
            lowest = min(lowest, curve[0, 0])
            axes.plot(*curve.T, **line_style(entry, entries))
        axes.plot([lowest, 1], [lowest, 1], color="0.6", linewidth=0.8)
        for which in "xy":
            log_axis(axes, which)
        axes.set(title=group[0].target, xlabel="False-positive rate", ylabel="True-positive rate")
        axes.set(xlim=(lowest, 1), ylim=(lowest, 1))
    shared_legend(figure)
    note = "Means over seeds. The grey diagonal is chance; the left edge is where an attacker is sure."
    return Picture.of("ROC curves", note, figure)


def _by_class(records: Sequence[Record]) -> Table:
    rows = []
    for record in records:
        leakiest = sorted(record.details["score"]["by_class"], key=lambda found: -found["auc"][0])
        for found in leakiest[:MOST_CLASSES_SHOWN]:
            figures = [_spanned(measure, found[measure.column]) for measure in (AUC, TPR_AT_1PCT)]
            rows.append(Row([*record.cell, found["class"], f"{found['rows']:,}", *figures]))
    note = f"The leakiest cell of each target, on its first seed; at most {MOST_CLASSES_SHOWN} classes."
    header = ["Target", "Defense", "Attack", "Class", "Rows", AUC.title, TPR_AT_1PCT.title]
    return Table("By class", note, header, rows)


def _most_exposed(records: Sequence[Record]) -> Table:
    rows = [
        Row([*record.cell, str(found["row"]), found["class"], f"{found['non_members_above']:,}"])
        for record in records
        for found in record.details["score"]["most_exposed"]
    ]
    note = "The members that the attack was surest of, in the same cells. Rows count from 0."
    header = ["Target", "Defense", "Attack", "Row", "Class", "Non-members scored as high"]
    return Table("Most exposed records", note, header, rows)


def _exposed_images(results: Results, record: Record) -> Picture | None:
    images = results.tensors(record.answers).get("most_exposed")
    if images is None:
        return None
    figure, (axes,) = panels(1, 0.6 * len(images), 0.6 * images.shape[-2] / images.shape[-1] + 0.3)
    mosaic(axes, images[None], [found["class"] for found in record.details["score"]["most_exposed"]], [""])
    return Picture.of(f"Most exposed images of {record.target}", "These are private training rows.", figure)
