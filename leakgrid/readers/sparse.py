"""SciPy's sparse matrices. They stay sparse, because a model may read a gap as missing and not as 0."""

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


def row_bytes(matrix: Any) -> list[bytes]:
    """Equal for rows that store the same values in the same columns."""
    matrix = matrix.sorted_indices()
    rows = map(slice, matrix.indptr, matrix.indptr[1:])
    return [matrix.indices[row].astype(np.int64).tobytes() + matrix.data[row].tobytes() for row in rows]
