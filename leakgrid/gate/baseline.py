"""Read an earlier run's `results.csv`, also after a spreadsheet has saved it."""

import math
import re
from pathlib import Path
from typing import Any

from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.gate.regression import GUARDED
from leakgrid.readers.names import column_key, label_key
from leakgrid.readers.tables import numbers, read_table
from leakgrid.reports.results import KEYS
from leakgrid.utils.errors import InputError, suggest

STATUSES = ["ok", "not_applicable", "failed"]


def read_baseline(path: Path) -> list[Record]:
    """The file's records, with their leakage metrics alone. A results folder stands for its `results.csv`."""
    path = path / "results.csv" if path.is_dir() else path
    table = read_table(path, KEYS)
    spellings = {column_key(column): column for column in [*KEYS, *GUARDED, "reason"]}
    table = table.rename(columns=lambda column: spellings.get(column_key(column), column))
    if repeated := table.columns[table.columns.duplicated()].tolist():
        raise InputError(f"{path.name} has two columns named {repeated[0]!r}")
    for column in ["seed", *table.columns.intersection(list(GUARDED))]:
        table[column] = numbers(table[column], path.name)
    records: dict[tuple, Record] = {}
    measured: dict[tuple, set[str]] = {}
    for number, row in table.iterrows():
        try:
            record = _record(row.dropna().to_dict())
            if records.setdefault((record.cell, record.seed), record) is not record:
                raise InputError("an earlier row has the same target, defense, attack and seed")
            metrics = set(record.metrics)
            if record.status == "ok" and (odd := measured.setdefault(record.cell, metrics) ^ metrics):
                raise InputError(f"{min(odd)} is given for some seeds of this cell, and not for others")
        except InputError as error:
            raise InputError(f"{path.name}, row {number}: {error}") from None
    return list(records.values())


def _record(row: dict[str, Any]) -> Record:
    if lacking := [key for key in KEYS if key not in row]:
        raise InputError(f"the {lacking[0]} is missing")
    # results.csv puts an apostrophe before text that a spreadsheet would run as a formula.
    cell: dict[str, Any] = {key: str(row[key]).strip().removeprefix("'") for key in KEYS[:3]}
    status: Any = re.sub("[ -]", "_", label_key(str(row["status"]).strip()))
    if status not in STATUSES:
        raise InputError(f"there is no status {row['status']!r}; {suggest(status, STATUSES)}")
    if not float(row["seed"]).is_integer():
        raise InputError(f"a seed is a whole number, not {row['seed']}")
    metrics: dict[str, Any] = {metric: float(row[metric]) for metric in GUARDED if metric in row}
    for metric, value in metrics.items():
        if not math.isfinite(value) or abs(value) > GUARDED[metric].most + 1e-6:
            raise InputError(f"{metric} cannot be {value:g}; rates are fractions")
    if status == "ok" and not metrics.keys() - {"epsilon"}:
        raise InputError("the status is ok, but no leakage figure, such as auc or likeness, is given")
    warnings = (Notice.of(row["reason"]),) if status == "ok" and "reason" in row else ()
    return Record(**cell, seed=int(row["seed"]), game="", status=status, warnings=warnings, metrics=metrics)
