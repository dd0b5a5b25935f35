"""A column as groups of people: its values, or bins of its numbers."""

import re

import numpy as np
import pandas as pd

from leakgrid.core.data import Grouping
from leakgrid.readers.limits import refuse_beyond
from leakgrid.readers.names import as_text, column_key, find, label_key
from leakgrid.utils.errors import InputError, suggest

MOST_UNBINNED, BINS, MOST_GROUPS = 10, 5, 1000
INPUTS = "the table of the model's inputs"
UNBINNED = ":each"
"""After the name of a column whose numbers are codes."""
GAP, NO_DUMMY = "(missing)", "(none of these)"


def as_table(inputs: pd.DataFrame | np.ndarray, owner: str) -> pd.DataFrame:
    """The columns of an array are named by their numbers, from 0."""
    if not isinstance(inputs, pd.DataFrame) and (inputs.ndim != 2 or not isinstance(inputs, np.ndarray)):
        raise InputError(f"{owner} has no columns to name; --person, --group and --sensitive need a table")
    return inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs)


def label_cells(labels: np.ndarray) -> np.ndarray:
    """Labels are read as text, though they may all be numbers."""
    numbers = pd.to_numeric(pd.Series(labels.ravel()).astype(str).str.replace(",", "."), errors="coerce")
    return labels if numbers.isna().any() else numbers.to_numpy().reshape(labels.shape)


def columns_named(table: pd.DataFrame, name: str, owner: str) -> list:
    """The column of that name, or else the one-hot columns that stand for it, as sex_Male does for sex."""
    name = name.removesuffix(UNBINNED)
    if (place := find([name], list(table.columns), column_key)[0]) >= 0:
        return [table.columns[place]]
    dummies = [column for column in table if _level(column, name) and table[column].isin([0, 1]).all()]
    if not dummies or table[dummies].sum(axis=1).max() > 1:
        raise InputError(f"{owner} has no column {name!r}; {suggest(name, list(map(str, table.columns)))}")
    return dummies


def cells_named(table: pd.DataFrame, name: str, owner: str) -> pd.Series:
    columns = columns_named(table, name, owner)
    if name.endswith(UNBINNED):
        return cells_named(table, name.removesuffix(UNBINNED), owner).astype("category")
    if column_key(str(columns[0])) == column_key(name):
        return table[columns[0]]
    levels = np.array([NO_DUMMY, *(_level(column, name) for column in columns)], object)
    return pd.Series(levels[table[columns].to_numpy(np.int64) @ np.arange(1, len(levels))], table.index)


def grouping(name: str, cells: pd.Series) -> Grouping:
    """
    >>> grouping("age", pd.Series([*range(20, 70), None])).values
    ('20 to 29', '30 to 39', '40 to 49', '50 to 59', '60 to 69', '(missing)')
    """
    given = cells.notna().to_numpy()
    known = cells[given].astype(object).infer_objects()
    if cells.dtype != "category" and known.dtype.kind in "iufM" and known.nunique() > MOST_UNBINNED:
        values, found = _bins(known)
    else:
        values, found = _values(known)
    refuse_beyond(MOST_GROUPS, len(values), "different values", f"the column {name!r}")
    codes = np.full(len(cells), len(values))
    codes[given] = found
    values += [GAP] * (not given.all())
    if len(values) == 1:
        raise InputError(f"the column {name!r} is {values[0]!r} in every row, so it tells nobody apart")
    return Grouping(name.removesuffix(UNBINNED), tuple(values), codes)


def _values(cells: pd.Series) -> tuple[list[str], np.ndarray]:
    """Spellings that differ only in case or spaces are one value, which the commonest names."""
    codes, distinct = pd.factorize(cells, sort=cells.dtype != object)
    spelt: dict[str, str] = {}
    names = [as_text(value) for value in distinct]
    for place in np.argsort(-np.bincount(codes), kind="stable"):
        spelt.setdefault(label_key(names[place]), names[place])
    names = [spelt[label_key(name)] for name in names]
    values = list(dict.fromkeys(names if cells.dtype.kind in "iuf" else sorted(names)))
    return values, pd.Index(values).get_indexer(names)[codes]


def _bins(cells: pd.Series) -> tuple[list[str], np.ndarray]:
    """About equal in size. Equal numbers stay together, and one that most rows have gets a bin of its own."""
    below = (cells.rank(method="min") - 1) / len(cells)
    crowded = cells.isin(cells.value_counts().loc[lambda counts: counts > 2 * len(cells) / BINS].index)
    steps = pd.DataFrame({"bin": (below * BINS + 1e-9).astype(int), "crowded": crowded})
    codes = steps.groupby(["bin", "crowded"]).ngroup().to_numpy()
    ends = cells.groupby(codes).agg(["min", "max"]).map(_shown)
    return [low if low == high else f"{low} to {high}" for low, high in ends.to_numpy()], codes


def _shown(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _level(column: object, name: str) -> str | None:
    match = re.fullmatch(rf"(?:\w+__)?{re.escape(name)}[_=:. -]+(.+)", str(column), re.I)
    return match[1] if match else None
