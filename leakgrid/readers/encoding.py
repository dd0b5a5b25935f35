"""Tables, and rows of any other kind, as numbers that a network can take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.readers.arrays import channels_first, folded, is_sparse
from leakgrid.readers.candidates import are_images
from leakgrid.readers.examples import Inputs
from leakgrid.readers.limits import MOST_CELLS, refuse_beyond
from leakgrid.readers.names import codes_of

MOST_CATEGORIES = 100
MOST_DEVIATIONS = 10
SIDE, MOST_VALUES = 32, 4096


class Scale(NamedTuple):
    centre: float
    unit: float
    limit: float = MOST_DEVIATIONS


Rule = Scale | list[str] | None
"""How a column is encoded: by its scale, by its categories, or as numbers of no known scale."""


def encode(table: pd.DataFrame, known: np.ndarray, scale: bool = True) -> list[np.ndarray]:
    """Each column's features: numbers and times standardised, and anything else one-hot.

    Means, deviations and categories come from the `known` rows alone, so no other row affects another.
    """
    return encode_by(table, [rule_of(cells.iloc[known]) for _, cells in table.items()], scale)


def rule_of(known: pd.Series) -> Rule:
    if not holds_numbers(known):
        counts = _text(known).value_counts()
        return list(counts.sort_index().nlargest(MOST_CATEGORIES).sort_index().index)
    values = numbers_of(known)
    seen = values[np.isfinite(values)]
    return Scale(seen.mean(), seen.std() or 1.0) if len(seen) else None


def encode_by(table: pd.DataFrame, rules: Sequence[Rule], scale: bool = True) -> list[np.ndarray]:
    """A row's features depend on that row and on the rules alone."""
    blocks, features = [], 0
    for (_, column), rule in zip(table.items(), rules, strict=True):
        blocks.append(_categories(column, rule) if isinstance(rule, list) else _numbers(column, rule, scale))
        features += blocks[-1].shape[1]
        refuse_beyond(2 * MOST_CELLS, len(table) * features, "cells once encoded", "the table")
    return blocks


def holds_numbers(column: pd.Series) -> bool:
    kinds = pd.api.types
    return (
        kinds.is_numeric_dtype(column) or kinds.is_datetime64_any_dtype(column) or kinds.is_bool_dtype(column)
    )


def numbers_of(column: pd.Series) -> np.ndarray:
    """Times become seconds since 1970."""
    if pd.api.types.is_datetime64_any_dtype(column):
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return column.to_numpy(np.float64, na_value=np.nan)


def _text(column: pd.Series) -> pd.Series:
    return column.astype(str).str.normalize("NFC").where(column.notna())


def _numbers(column: pd.Series, known: Scale | None, scale: bool) -> np.ndarray:
    values = numbers_of(column)
    values = np.where(np.isfinite(values), values, known.centre if known else 0.0)
    if scale and known:
        values = ((values - known.centre) / known.unit).clip(-known.limit, known.limit)
    elif scale:  # It leaves small numbers much as they are, and takes the logarithm of large ones.
        values = np.arcsinh(values)
    return values[:, None].astype(np.float32)


def _categories(column: pd.Series, known: list[str]) -> np.ndarray:
    """A rare, unknown or missing value is all zeros."""
    text = _text(column)
    codes = pd.Index(known, object).get_indexer(text)
    # A spelling that the known rows lack, such as another case, joins the one category that it matches.
    strange = (codes < 0) & text.notna().to_numpy()
    codes[strange] = codes_of(text[strange].to_numpy(), known)
    return (codes[:, None] == np.arange(len(known))).astype(np.float32)


def are_documents(inputs: Inputs) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind not in "biuf"


def features_of(inputs: Inputs) -> Tensor:
    if are_images(inputs):
        images = channels_first(np.asarray(inputs))
        size = min(images.shape[2], SIDE), min(images.shape[3], SIDE)
        parts = (torch.tensor(images[n : n + 256], dtype=torch.float32) for n in range(0, len(images), 256))
        values = torch.cat([functional.adaptive_avg_pool2d(part, size) for part in parts]).flatten(1)
        return (values - values.mean(0)) / (2 * values.std() + 1e-12)
    if is_sparse(inputs):
        inputs = folded(inputs, MOST_VALUES)
    if isinstance(inputs, np.ndarray):
        flat = inputs.reshape(len(inputs), -1)
        inputs = pd.DataFrame(flat[:, :: math.ceil(flat.shape[1] / MOST_VALUES)]).infer_objects()
    return torch.from_numpy(np.hstack(encode(inputs, np.arange(len(inputs)))))
