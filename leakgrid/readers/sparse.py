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
