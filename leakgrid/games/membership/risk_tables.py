"""Who is at risk from a finished model: the tables of the first screen, `groups.csv` and `rows.csv`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.core.metric import ACCURACY
from leakgrid.core.record import Record
from leakgrid.core.utility import accuracies
from leakgrid.games.membership.groups import too_small
from leakgrid.games.membership.metrics import AUC, TPR_AT_1PCT
from leakgrid.reports.blocks import Row, Table
from leakgrid.reports.boards import grouped
from leakgrid.reports.results import Results, Sheet
from leakgrid.stats.intervals import Interval
from leakgrid.stats.roc import share_beaten

MOST_GROUPS_SHOWN = 40
CELL = ["target", "defense", "seed", "attack"]


def tables(results: Results) -> list[Table]:
    models = [runs[0] for runs in grouped(_attacked(results), lambda records: records[0].cell[:2]).values()]
    models = [records for records in models if not records[0].is_tried]
    leading = ["Model", "Defense"] * (len(models) > 1)
    exposed, groups = [], []
    for records in models:
        names = records[0].cell[: len(leading)]
        exposed += [Row([*names, *cells]) for cells in _exposed(records)]
        found = sorted(_groups(records), key=lambda pair: -pair[1].get("auc", [0])[0])
        for record, group in found[:MOST_GROUPS_SHOWN]:
            cells = [*names, group["column"], group["value"], f"{group['members']:,}"]
            if "auc" in group:
                figures = (metric.span(group[metric.column]) for metric in (AUC, TPR_AT_1PCT))
                groups.append(Row([*cells, *figures, record.attack]))
            else:
                groups.append(Row([*cells, "too small to judge", "", ""], "unsure"))
    return [
        Table(
            "Groups at risk",
            f"Each by the attack that did best on it; groups.csv goes on past {MOST_GROUPS_SHOWN}. "
            "The 95% intervals hold for all the groups at once.",
            [*leading, "Column", "Value", "Members", AUC.title, TPR_AT_1PCT.title, "Attack"],
            groups,
        ),
        Table("People at risk", "rows.csv has every row's risk.", [*leading, "Figure", "Found"], exposed),
    ]


def auc_by_group(record: Record) -> dict[tuple[str, str], Interval]:
    groups = record.details.get("score", {}).get("groups", [])
    return {(group["column"], group["value"]): Interval(*group["auc"]) for group in groups if "auc" in group}


def _attacked(results: Results, also_trained: bool = False) -> list[list[Record]]:
    """For each finished model, defense and seed, the attacks that finished, strongest first."""
    records = [
        r for r in results.of_game("membership") if r.status == "ok" and (also_trained or not r.retrainable)
    ]
    records.sort(key=lambda record: -float(record.metrics[AUC.column]))
    order = {record.cell[:2]: place for place, record in enumerate(results.records)}
    models = grouped(records, lambda record: (order[record.cell[:2]], record.seed))
    return [models[key] for key in sorted(models)]


def _groups(records: Sequence[Record]) -> Iterator[tuple[Record, Any]]:
    for found in zip(*(record.details["score"].get("groups", []) for record in records), strict=True):
        yield max(zip(records, found, strict=True), key=lambda pair: pair[1].get("auc", [0])[0])


def _exposed(records: Sequence[Record]) -> Iterator[list[str]]:
    record = max(records, key=lambda record: record.details["score"].get("above_all", 0))
    if "above_all" in (details := record.details["score"]):
        count, chance = details["members"], details["members"] / (details["non_members"] + 1)
        found = f"{details['above_all']:,} of {count:,}, by {record.attack}; chance gives {chance:.1f}"
        yield ["Members who score above all non-members", found]
        if (repeats := records[0].details["score"].get("repeats")) is None:
            found = f"not measured for {records[0].attack}; that takes lira or rmia with 8 references"
        else:
            found = f"rank correlation {repeats:.2f} between two halves of {records[0].attack}'s references"
        yield ["How well a member's risk repeats", found]


def _groups_frame(results: Results) -> pd.DataFrame | None:
    rows = []
    for record, group in (pair for records in _attacked(results, True) for pair in _groups(records)):
        row = group | dict(record) | {"note": None if "auc" in group else too_small(group)}
        for metric in (AUC, TPR_AT_1PCT) if "auc" in group else ():
            row |= dict(zip(metric.ends, group[metric.column], strict=True))
        if right := accuracies(record).get((group["column"], group["value"])):
            row |= ACCURACY.columns(right.interval)
        rows.append(row)
    more = [*AUC.ends[1:], *TPR_AT_1PCT.ends[1:], "non_members", *CELL, "note"]
    more += ACCURACY.ends if any(ACCURACY.column in row for row in rows) else []
    return pd.DataFrame(rows, columns=[*GROUPS.leading, *more]) if rows else None


def _rows_frame(results: Results) -> pd.DataFrame | None:
    frames = [_risks(results, records) for records in _attacked(results) if not records[0].is_confirmation]
    return pd.concat(found) if (found := [frame for frame in frames if frame is not None]) else None


def _risks(results: Results, records: Sequence[Record]) -> pd.DataFrame | None:
    """By the strongest attack, or for a row that it left out by the strongest that scored it."""
    everyone = max(r.details["score"]["members"] + r.details["score"]["non_members"] for r in records)
    parts = []
    for record in records:
        answers, evidence = results.tensors(record.answers), results.tensors(record.evidence)
        if "places" not in answers or not evidence:
            return None
        scores, members = evidence["scores"].numpy(), answers["members"].numpy()
        columns = {
            "row": answers["places"].numpy().tobytes().decode().split("\0"),
            "member": members.astype(np.int8),
            "risk": share_beaten(scores, scores[~members]).round(6),
            "above_all_non_members": (scores > scores[~members].max()).astype(np.int8),
        }
        cell = {name: getattr(record, name) for name in CELL}
        parts.append(pd.DataFrame(columns | cell, answers["rows"].numpy()))
        if len(scores) == everyone:
            break
    return pd.concat(parts).loc[lambda frame: ~frame.index.duplicated()].sort_index()


GROUPS = Sheet("groups.csv", ("column", "value", "members", AUC.column, TPR_AT_1PCT.column), _groups_frame)
ROWS = Sheet("rows.csv", ("row", "member", "risk"), _rows_frame)
