"""Rows in the form that a model declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.readers.arrays import dense, image_axes
from leakgrid.readers.examples import Inputs, select
from leakgrid.readers.names import as_text, quoted
from leakgrid.utils.errors import InputError


@dataclass(frozen=True)
class InputSpec:
    """One input that a model declares."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    """Of one row. A free axis is -1."""

    def image(self) -> tuple[tuple[int, int] | None, int | None]:
        """The size and the channels of the pictures that it takes, as far as it says."""
        if (axes := self._axes()) is None:
            return None, None
        channels, height, width = (self.shape[axis] for axis in axes)
        return (height, width) if min(height, width) > 0 else None, channels if channels > 0 else None

    def fill(self, inputs: Inputs) -> np.ndarray:
        if self.dtype == object:
            values = np.vectorize(_text, [object])(dense(inputs))
        else:
            values = as_numbers(inputs)
            if self.dtype.kind in "biu" and (values != values.astype(self.dtype)).any():
                raise InputError(
                    f"the model's input {self.name!r} takes {self.dtype}, and the data does not fit"
                )
        if values.ndim == 4 and (axes := self._axes()) and axes != (given := image_axes(values.shape[1:])):
            values = np.moveaxis(values, 1 + (given or axes)[0], 1 + axes[0])
        if min(self.shape, default=1) > 0:
            if prod(self.shape) != prod(values.shape[1:]):
                raise InputError(
                    f"the model's input {self.name!r} takes rows shaped {self.shape}, "
                    f"but the data's are {values.shape[1:]}{_columns(inputs)}"
                )
            values = values.reshape(len(values), *self.shape)
        return np.ascontiguousarray(values, self.dtype)

    def _axes(self) -> tuple[int, int, int] | None:
        return image_axes(tuple(side if side > 0 else 2**16 for side in self.shape))


def fill(specs: Sequence[InputSpec], inputs: Inputs) -> dict[str, np.ndarray]:
    """One input takes whole rows. Several take a table's columns, by name."""
    if len(specs) == 1:
        return {specs[0].name: specs[0].fill(inputs)}
    names = [spec.name for spec in specs]
    if not isinstance(inputs, pd.DataFrame):
        raise InputError(
            f"the model has the inputs {quoted(names)}, so the data must be a table of those columns"
        )
    table = select(inputs, names, "the data")
    return {spec.name: spec.fill(table[[spec.name]]) for spec in specs}


def as_numbers(inputs: Inputs) -> np.ndarray:
    if not isinstance(inputs, pd.DataFrame):
        return dense(inputs)
    if coded := inputs.select_dtypes("category").columns.tolist():  # Its levels may be numbers.
        inputs = inputs.astype(dict.fromkeys(coded, object)).infer_objects()
    if text := [column for column, cells in inputs.items() if not pd.api.types.is_numeric_dtype(cells)]:
        raise InputError(f"the model takes numbers, but there is text in the column {quoted(text)}")
    whole = all(map(pd.api.types.is_integer_dtype, inputs.dtypes)) and inputs.notna().all(axis=None)
    return inputs.to_numpy(np.int64) if whole else inputs.to_numpy(np.float64, na_value=np.nan)


def _text(cell: Any) -> str:
    return str(cell) if isinstance(cell, str) else "" if pd.isna(cell) else as_text(cell)


def _columns(inputs: Inputs) -> str:
    return f": {quoted(inputs.columns)}" if isinstance(inputs, pd.DataFrame) else ""
