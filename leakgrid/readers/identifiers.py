"""Find the columns of a table that name its rows, such as a customer number or an e-mail address."""

import pandas as pd

FEWEST_ROWS = 20
"""Among fewer, ordinary numbers are often all different too."""
NEARLY_ALL = 0.98


def identifiers(table: pd.DataFrame) -> list:
    """The columns that hold whole numbers or text, and differ in nearly every row."""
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
