"""Rows on both sides. A non-member with a copy among the members looks like one, and hides the leak."""

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.core.notice import Notice
from leakgrid.readers.arrays import dense, is_sparse
from leakgrid.readers.examples import Inputs
from leakgrid.utils.hashing import joint_hashes, quick_hashes

LEAST_OVERLAP, LEAST_REPEATS = 0.005, 0.15
"""Shares of the non-members."""
NEARLY_ALL = 0.98
MOST_COLUMNS = 2000


def overlap(
    inputs: Inputs, labels: np.ndarray, members: np.ndarray, whole_rows: bool = False
) -> Notice | None:
    """Rows repeat by chance, but then as often within each side as across the two."""
    for columns in islice(_views(inputs, labels, members), 1 if whole_rows else None):
        keys = joint_hashes(columns)
        inside, outside = pd.Series(keys[members]), pd.Series(keys[~members])
        among_members, among_others = (side.duplicated(keep=False).mean() for side in (inside, outside))
        # Members may be oversampled, so the non-members give a second estimate, scaled to their size.
        usual = min(among_members, 1 - (1 - among_others) ** max(1, len(inside) / len(outside)))
        shared, rows = _shared(keys, members), min(len(inside), len(outside))
        if shared - usual > LEAST_OVERLAP + 0.1 * usual + 5 * np.sqrt(min(shared, 0.25) / rows):
            wording = "{shared:.0%} of the non-members are also among the members; remove them"
            return Notice("overlap", wording, shared=shared)
    return None


def repeats(inputs: Inputs, labels: np.ndarray, members: np.ndarray) -> Notice | None:
    """Copies all over the data, far beyond what its columns would make of themselves."""
    for columns in _views(inputs, labels, members):
        if (shared := _shared(joint_hashes(columns), members)) > LEAST_REPEATS:
            draws = np.random.default_rng(0)
            shuffled = [draws.permutation(column) for column in _without_one_hot(columns)]
            if _shared(joint_hashes(shuffled), members) < shared / 5:
                return Notice(
                    "repeats",
                    "rows repeat: {shared:.0%} of the non-members have a copy among the members, which "
                    "hides leakage; keep each row once, or all its copies on one side",
                    shared=shared,
                )
    return None


def _shared(keys: np.ndarray, members: np.ndarray) -> float:
    return float(pd.Series(keys[~members]).isin(keys[members]).mean())


def _views(inputs: Inputs, labels: np.ndarray, members: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Each column's hashes, with the labels: all of them, and then without those that may be identifiers."""
    label = pd.util.hash_array(pd.factorize(labels)[0])
    if is_sparse(inputs) and inputs.shape[1] <= MOST_COLUMNS:
        inputs = dense(inputs)
    wide = inputs.ndim > 2 or prod(inputs.shape[1:]) > MOST_COLUMNS
    if wide and not isinstance(inputs, pd.DataFrame) and inputs.dtype.kind in "biuf":
        rows = _whole_row_hashes(inputs)
        yield [rows, rows >> np.uint64(1), label]  # Twice, so that shuffling the columns parts the copies.
        return
    table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs.reshape(len(inputs), -1))
    columns = [_hashes(cells) for _, cells in table.items()]
    yield [*columns, label]
    # An identifier may run on through both files, or start again in the second.
    running = [_differs(column) for column in columns]
    restarting = [
        _is_whole_or_text(cells) and _differs(column[members]) and _differs(column[~members])
        for (_, cells), column in zip(table.items(), columns, strict=True)
    ]
    for dropped in {tuple(running), tuple(restarting)}:
        if any(dropped) and not all(dropped):
            yield [*(column for column, drop in zip(columns, dropped, strict=True) if not drop), label]


def _whole_row_hashes(inputs: Any) -> np.ndarray:
    if is_sparse(inputs):  # The sum of a hash of each cell's column and value.
        cells = inputs.indices.astype(np.uint64) << 32 | inputs.data.astype(np.float32).view(np.uint32)
        return np.diff(np.append(np.uint64(0), pd.util.hash_array(cells).cumsum())[inputs.indptr])
    batches = np.array_split(inputs, len(inputs) // 64 + 1)  # A float32 copy of them all would be large.
    return np.concatenate([quick_hashes(batch.astype(np.float32, copy=False)) for batch in batches])


def _hashes(cells: pd.Series) -> np.ndarray:
    """Fractions count as float32, so that a copy in another precision is still a copy."""
    kind = np.float32 if pd.api.types.is_float_dtype(cells) else str if cells.dtype == object else cells.dtype
    return pd.util.hash_pandas_object(cells.astype(kind), index=False).to_numpy()


def _differs(column: np.ndarray) -> bool:
    return len(pd.unique(column)) >= NEARLY_ALL * len(column)


def _is_whole_or_text(cells: pd.Series) -> bool:
    return not pd.api.types.is_float_dtype(cells) or bool((cells % 1 == 0).all())


def _without_one_hot(columns: list[np.ndarray]) -> list[np.ndarray]:
    """The columns of one category become one: shuffling them apart would make rows that cannot exist."""
    merged: list[np.ndarray] = []
    taken = 0
    for column in columns:
        binary = len(pd.unique(column)) <= 2
        # Neighbours belong together if each adds at most one to the values that they take together.
        if binary and taken and len(pd.unique(both := joint_hashes([merged[-1], column]))) <= taken + 1:
            merged[-1] = both
        else:
            merged.append(column)
        taken = len(pd.unique(merged[-1])) if binary else 0
    return merged
