"""Faults of a set-up whose people have several rows each."""

import re

import numpy as np
import pandas as pd

from leakgrid.core.data import Table
from leakgrid.core.notice import Notice
from leakgrid.readers.names import quoted

FEWEST_GROUPS, LEAST_REPEATED = 10, 0.25
"""On each side: values that repeat, and the share of the rows that have them."""
FEWEST_PEOPLE, ALIKE = 100, 0.25
"""Values that repeat, and the share of a column's variance that may be left within them."""
MOST_COLUMNS = 300
DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b"


def on_both_sides(persons: np.ndarray | None, members: np.ndarray) -> Notice | None:
    if persons is None or not (count := len(np.intersect1d(persons[members], persons[~members]))):
        return None
    return Notice(
        "people on both sides",
        "{count:,} of the people have rows among both the members and the non-members, which hides a leak; "
        "split the data by person",
        count=count,
    )


def split_by_column(inputs: pd.DataFrame, unread: pd.DataFrame, members: np.ndarray) -> Notice | None:
    """A column whose values repeat on each side, and not across the two: the user's split followed it."""
    inputs = inputs.iloc[:, :MOST_COLUMNS]
    # A person's name groups the rows, and so does any measure that is the same in all their rows.
    for name, cells in sorted([*unread.items(), *inputs.items()], key=lambda each: each[1].dtype.kind == "f"):
        codes = _codes(cells)
        values = codes.max() + 1
        sizes = np.stack([np.bincount(codes[side], minlength=values)[1:] for side in (members, ~members)])
        repeated = min((sizes * (sizes > 1)).sum(1) / [members.sum(), (~members).sum()])
        across = sizes[:, sizes.min(0) > 0].sum() / len(cells)
        plain = (sizes > 1).sum(1).min() >= FEWEST_GROUPS and repeated >= max(LEAST_REPEATED, 10 * across)
        if plain and _differ(inputs, cells):
            return Notice(
                "unnamed people",
                "the column {column} groups the rows, about {rows:.0f} to a value, and each group lies on "
                "one side; rows of one person leak together, so give --person {name} if that names them, or"
                " else the column that does",
                column=quoted([name]),
                rows=sizes.sum(0).mean(),
                name=str(name),
            )
    return None


def alike_by_column(table: Table) -> Notice | None:
    """A column of many values whose rows agree on much else. Dealing its rows at random would hide a leak."""
    inputs, sources = pd.DataFrame(table.inputs), pd.Series(table.sources)
    for name, cells in () if table.cells is None else table.cells.iloc[:, :MOST_COLUMNS].items():
        if cells.dtype.kind == "f":
            continue
        codes = _codes(cells)
        sizes = np.bincount(codes)[codes]
        repeated = (sizes > 1) & (codes > 0)
        groups = len(np.unique(codes[repeated]))
        if groups < FEWEST_PEOPLE or repeated.mean() < 0.5:
            continue
        rows = inputs[repeated]
        within = (rows - rows.groupby(codes[repeated]).transform("mean")).pow(2).sum() / (len(rows) - groups)
        shares = (within.groupby(sources).sum() / rows.var().groupby(sources).sum()).drop(name).dropna()
        if (shares < ALIKE).sum() >= max(2, len(shares) / 3) and _differ(inputs, cells):
            return Notice(
                "unnamed people",
                "the column {column} groups the rows, and those of one value are much alike; rows of one "
                'person leak together, so give the data person = "{name}", or the right column',
                column=quoted([name]),
                name=str(name),
            )
    return None


def _codes(cells: pd.Series) -> np.ndarray:
    """From 1 for each value. A gap is 0, and so is a date: a split by date is another fault."""
    first = cells.iloc[0]
    if cells.dtype.kind in "Mm" or re.match(DATE, str(first)) or pd.api.types.is_list_like(first):
        return np.zeros(len(cells), np.int64)
    return pd.factorize(cells.astype(str).where(cells.notna()) if cells.dtype == object else cells)[0] + 1


def _differ(inputs: pd.DataFrame, cells: pd.Series) -> bool:
    """The rows of a group are more than copies of one another."""
    return pd.util.hash_pandas_object(inputs, index=False).nunique() > 1.1 * cells.nunique()
