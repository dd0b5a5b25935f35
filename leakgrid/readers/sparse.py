"""SciPy's sparse matrices. They stay sparse, because a model may read a gap as missing and not as 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from leakgrid.readers.limits import MOST_CELLS, refuse_beyond


def is_sparse(values: Any) -> bool:
    return hasattr(type(values), "tocsr")  # Importing scipy.sparse would slow every start.


def dense(values: Any) -> Any:
    if not is_sparse(values):
        return values
    refuse_beyond(MOST_CELLS, values.shape[0] * values.shape[1], "cells", "the sparse matrix")
    return values.toarray()


def stacked(first: Any, second: Any) -> Any:
    from scipy.sparse import vstack

    return vstack([first, type(first)(second)], "csr")


def folded(matrix: Any, width: int) -> np.ndarray:
    """Dense, with columns added together where there are more than `width`."""
    cells, width = matrix.tocoo(), min(width, matrix.shape[1])
    return type(cells)((cells.data, (cells.row, cells.col % width)), (matrix.shape[0], width)).toarray()


def row_bytes(values: Any, kind: Any) -> Iterator[bytes]:
    """Equal for rows that store the same values, as that type, in the same columns. They may be dense."""
    if not is_sparse(values):
        return (row.astype(kind, copy=False).tobytes() for row in values)
    matrix = values.sorted_indices()
    columns, cells = matrix.indices.astype(np.int64), matrix.data.astype(kind)
    rows = map(slice, matrix.indptr, matrix.indptr[1:])
    return (columns[row].tobytes() + cells[row].tobytes() for row in rows)
