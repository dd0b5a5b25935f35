"""Columns that name people or rows: the one that says whose each row is, and identifiers among the inputs."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from leakgrid.readers.delimited import MISSING, PADDED
from leakgrid.readers.names import NO_VALUE, as_text, find, quoted
from leakgrid.utils.errors import InputError

ROUNDED = r"\d[.,]\d{1,5}E\+\d+"
"""A long number as a spreadsheet saves it."""
FEWEST_ROWS = 20
"""Among fewer, ordinary numbers are often all different too."""
NEARLY_ALL = 0.98


def person_names(cells: pd.Series, where: Callable[[int], str]) -> np.ndarray:
    """As text without spaces around it. Case and leading zeros tell people apart, but not mail addresses."""
    codes, distinct = pd.factorize(cells.to_numpy())
    names = [name.casefold() if "@" in name else name for name in map(as_text, distinct)]
    gaps = [name in MISSING or bool(re.fullmatch(NO_VALUE, name)) for name in names]
    if (missing := np.array([*gaps, True])[codes]).any():
        raise InputError(f"{where(int(missing.argmax()))} names no person in the column {cells.name!r}")
    rounded = np.array([bool(re.fullmatch(ROUNDED, name)) for name in names])
    if distinct.dtype.kind == "f":
        rounded = np.spacing(abs(distinct)) > 1
    if rounded.any():
        raise InputError(
            f"{where(int(rounded[codes].argmax()))}: the person {quoted([names[rounded.argmax()]])} is a "
            f"rounded number, which may stand for several people; save the column {cells.name!r} as text"
        )
    return np.array(names, object)[codes]


def person_codes(*sides: np.ndarray) -> np.ndarray:
    """0 to n - 1, for the rows of one side after those of the other.

    A side with no leading zeros at all may have lost them, so its 7 is the other side's 007.
    """
    padded = [side for side in sides if any(re.fullmatch(PADDED, name) for name in pd.unique(side))]
    names = np.concatenate(sides)
    if len(padded) == 1:
        known, (codes, distinct) = pd.unique(padded[0]), pd.factorize(names)
        places = find(distinct, known, lambda name: name.lstrip("0") if name.isdigit() else name)
        names = np.where(places < 0, distinct, known[places])[codes]
    return pd.factorize(names)[0].astype(np.int64)


def identifiers(table: pd.DataFrame) -> list:
    """The columns of whole numbers or text that differ in nearly every row, as customer numbers do."""
    return [name for name, cells in table.items() if _identifies(cells)]


def _identifies(column: pd.Series) -> bool:
    cells = column.dropna()
    if len(cells) < max(FEWEST_ROWS, len(column) / 2):
        return False
    values = pd.Series(cells.to_numpy())  # Without the wrapping of categories or of Arrow.
    kind = pd.api.types.infer_dtype(values)
    if kind in ("floating", "mixed-integer-float", "decimal"):  # One gap turns whole numbers into floats.
        fits = bool((values.astype(float) % 1 == 0).all())
    else:
        fits = kind in ("integer", "string", "bytes")
    return fits and values.nunique() >= NEARLY_ALL * len(values)
