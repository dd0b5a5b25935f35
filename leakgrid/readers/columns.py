"""Tables in which one column holds a text or a picture, and the others hold labels and people."""

from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from leakgrid.readers.images import Picture
from leakgrid.readers.names import column_key, find, quoted
from leakgrid.readers.texts import read_texts, rows_of
from leakgrid.utils.errors import InputError

PICTURE_COLUMNS = ("image", "img", "picture", "file_name", "path", "file")


def is_table(source: Any) -> bool:
    """A file, a DataFrame, a `datasets` Dataset or a list of rows."""
    if isinstance(source, str | PathLike):
        return Path(source).is_file() and Path(source).suffix.lower() not in (".npz", ".npy")
    listed = isinstance(source, list) and bool(source) and isinstance(source[0], dict)
    return listed or isinstance(source, pd.DataFrame) or hasattr(source, "to_pandas")


def with_texts(source: Any, column: str, name: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The texts, and the other columns."""
    read = read_texts(_rows(source), column, name)
    if read.form != "text":
        raise InputError(f"{read.name} holds chats, and a classifier reads plain texts")
    others = _table(dict(read.rows)).drop(columns=list(read.columns))
    return np.array([text.body for text in read.texts], object), others


def with_pictures(source: Any, name: str) -> tuple[list[Picture], pd.DataFrame]:
    """The pictures, and the other columns. A path is relative to the table's file."""
    rows = _rows(source)
    choices = [(column,) for column in PICTURE_COLUMNS]
    table = _table(dict(rows_of(rows, choices, name, f"it needs one of {quoted(PICTURE_COLUMNS)}")))
    if not len(places := (found := find(PICTURE_COLUMNS, list(table), column_key))[found >= 0]):
        raise InputError(f"{name} has no column of pictures; name it one of {quoted(PICTURE_COLUMNS)}")
    cells, folder = table.pop(table.columns[places[0]]), rows.parent if isinstance(rows, Path) else Path()
    return [_picture(cell, folder, f"{name}, row {row}") for row, cell in cells.items()], table


def _rows(source: Any) -> Any:
    if isinstance(source, str | PathLike):
        return Path(source)
    return source.to_pandas() if hasattr(source, "to_pandas") else source


def _table(rows: dict[int, Any]) -> pd.DataFrame:
    """Cells stay as they were typed, so that a long number that names a person is not rounded."""
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object)


def _picture(cell: Any, folder: Path, where: str) -> Picture:
    if isinstance(cell, dict):  # As `datasets` stores it.
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | PathLike):
        return Picture(path := folder / str(cell).strip(), str(path))
    if isinstance(cell, Image.Image):
        cell.save(encoded := BytesIO(), "TIFF")
        cell = encoded.getvalue()
    if not isinstance(cell, bytes):
        raise InputError(f"{where} holds neither a picture nor the path of one")
    return Picture(cell, where)
