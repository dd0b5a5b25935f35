"""Faults of a set-up whose people have several rows each."""

import re

import numpy as np
import pandas as pd

from leakgrid.readers.candidates import Candidates
from leakgrid.readers.names import quoted

FEWEST_GROUPS, LEAST_REPEATED = 10, 0.25
"""On each side: values that repeat, and the share of the rows that have them."""
MOST_COLUMNS = 300
DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b"


def on_both_sides(persons: np.ndarray | None, members: np.ndarray) -> str | None:
    if persons is None or not (count := len(np.intersect1d(persons[members], persons[~members]))):
        return None
    return (
        f"{count:,} of the people have rows among both the members and the non-members, which hides a leak; "
        "split the data by person"
    )


def unnamed_persons(everyone: Candidates) -> str | None:
    """A column whose values repeat on each side, and not across the two: the split followed it."""
    is_table = isinstance(everyone.inputs, pd.DataFrame | np.ndarray) and everyone.inputs.ndim == 2
    if everyone.persons is not None or not is_table:
        return None
    inputs = pd.DataFrame(everyone.inputs).iloc[:, :MOST_COLUMNS]
    unread = pd.concat([part.unread for part in everyone.parts], join="inner", ignore_index=True)
    columns = [*(unread.iloc[everyone.rows].items() if unread.size else ()), *inputs.items()]
    # A person's name groups the rows, and so does any measure that is the same in all their rows.
    columns.sort(key=lambda column: pd.api.types.is_float_dtype(column[1]))
    for name, cells in columns:
        if (size := _group_size(cells, everyone.members)) and _differ(inputs, cells):
            return (
                f"the column {quoted([name])} groups the rows, about {size:.0f} to a value, and each group "
                f"lies on one side; rows of one person leak together, so give --person {name} if that names "
                "them, or else the column that does"
            )
    return None


def _group_size(cells: pd.Series, members: np.ndarray) -> float | None:
    first = cells.iloc[0]
    if cells.dtype.kind in "Mm" or re.match(DATE, str(first)) or pd.api.types.is_list_like(first):
        return None
    codes, values = pd.factorize(cells.astype(str).where(cells.notna()) if cells.dtype == object else cells)
    sizes = np.stack(
        [np.bincount(codes[side & (codes >= 0)], minlength=len(values)) for side in (members, ~members)]
    )
    repeated = min(
        (own[own > 1].sum() / side.sum() for own, side in zip(sizes, (members, ~members), strict=True))
    )
    across = sizes[:, sizes.min(0) > 0].sum() / len(cells)
    if (sizes > 1).sum(1).min() < FEWEST_GROUPS or repeated < LEAST_REPEATED or across > repeated / 10:
        return None
    return sizes.sum() / len(values)


def _differ(inputs: pd.DataFrame, cells: pd.Series) -> bool:
    """The rows of a group are more than copies of one another."""
    return pd.util.hash_pandas_object(inputs, index=False).nunique() > 1.1 * cells.nunique()
