"""A table as numbers that a network can take."""

import numpy as np
import pandas as pd

from leakgrid.readers.limits import MOST_CELLS, refuse_beyond
from leakgrid.readers.names import codes_of

MOST_CATEGORIES = 100
MOST_DEVIATIONS = 10


def encode(table: pd.DataFrame, known: np.ndarray, scale: bool = True) -> list[np.ndarray]:
    """Each column's features: numbers and times standardised, and anything else one-hot.

    Means, deviations and categories come from the `known` rows alone, so no other row affects another.
    """
    blocks, features = [], 0
    for _, column in table.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        numeric = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column)
        blocks.append(_numbers(column, known, scale) if numeric else _categories(column, known))
        features += blocks[-1].shape[1]
        refuse_beyond(2 * MOST_CELLS, len(table) * features, "cells once encoded", "the table")
    return blocks


def _numbers(column: pd.Series, known: np.ndarray, scale: bool) -> np.ndarray:
    values = column.to_numpy(np.float64, na_value=np.nan)
    finite = np.isfinite(values)
    seen = values[known][finite[known]]
    mean, deviation = (seen.mean(), seen.std() or 1.0) if len(seen) else (0.0, 1.0)
    values = np.where(finite, values, mean)
    if scale:
        values = ((values - mean) / deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    return values[:, None].astype(np.float32)


def _categories(column: pd.Series, known: np.ndarray) -> np.ndarray:
    """A rare, unknown or missing value is all zeros."""
    text = column.astype(str).str.normalize("NFC").where(column.notna())
    common = text.iloc[known].value_counts().sort_index().nlargest(MOST_CATEGORIES).sort_index().index
    codes = common.get_indexer(text)
    # A spelling that the known rows lack, such as another case, joins the one category that it matches.
    strange = (codes < 0) & text.notna().to_numpy()
    codes[strange] = codes_of(text[strange].to_numpy(), list(common))
    return (codes[:, None] == np.arange(len(common))).astype(np.float32)
