"""NumPy's npz files, the axes of images, and SciPy's sparse matrices."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from leakgrid.readers.limits import MOST_BYTES, MOST_CELLS, refuse_beyond
from leakgrid.readers.names import quoted
from leakgrid.utils.errors import InputError

INPUTS = ("x", "inputs", "images", "features", "data", "arr_0")
LABELS = ("y", "labels", "label", "targets", "target", "arr_1")


def read_arrays(path: Path, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the labels. Of two arrays, the one that is not the labels may have any name."""
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_beyond(MOST_BYTES, sum(part.file_size for part in archive.infolist()), "bytes", path.name)
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            labels = _named(keys, (label.lower(),) if label else LABELS)
            others = [key for key in keys if key != labels]
            inputs = others[0] if len(others) == 1 else _named(others, INPUTS)
            if labels is None or inputs is None:
                raise InputError(
                    f"{path.name} must hold the inputs as 'x' and the labels as {label or 'y'!r}; "
                    f"it holds {quoted(keys) or 'nothing'}"
                )
            return _array(archive, inputs), _array(archive, labels)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path.name} cannot be read as npz: {error}") from None


def image_axes(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """For the shape of a row with three axes: where its channels, height and width are."""
    if len(shape) != 3:
        return None
    return (2, 0, 1) if shape[2] <= 4 < shape[0] else (0, 1, 2)


def channels_first(images: np.ndarray) -> np.ndarray:
    """A view shaped (rows, channels, height, width), of images with or without channels, first or last."""
    axes = image_axes(images.shape[1:])
    return images[:, None] if axes is None else images.transpose(0, *(axis + 1 for axis in axes))


def _array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    """Object arrays are pickles, so they are refused."""
    with archive.open(f"{key}.npy") as file:
        first = npy.read_magic(file) == (1, 0)
        if (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)[2].hasobject:
            raise ValueError("it holds Python objects; save numbers or strings")
        file.seek(0)
        values = npy.read_array(file, allow_pickle=False)
    # Arrays from IDX or FITS files are big-endian, which neither torch nor pandas takes.
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _named(keys: list[str], names: tuple[str, ...]) -> str | None:
    return next((key for name in names for key in keys if key.lower() == name), None)


def is_sparse(values: Any) -> bool:
    """Such a matrix stays sparse, because a model may read a gap as missing and not as 0."""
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
