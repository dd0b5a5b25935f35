"""Rows in the form that a model declares, and whatever it gives back as answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.core.errors import InputError, suggest
from leakgrid.models.outputs import Answers
from leakgrid.readers.arrays import image_axes
from leakgrid.readers.examples import Inputs, as_array, select
from leakgrid.readers.names import as_text, quoted

SCORE_NAMES = ("prob", "logit", "score|confidence")
"""Of several outputs, the one whose name fits the earliest of these is audited."""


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
            values = np.vectorize(lambda cell: "" if pd.isna(cell) else as_text(cell), [object])(inputs)
        else:
            values = as_numbers(inputs)
            if self.dtype.kind in "iu" and (values != values.astype(self.dtype)).any():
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


def fill(slots: Sequence[InputSpec], inputs: Inputs) -> dict[str, np.ndarray]:
    """One input takes whole rows. Several take a table's columns, by name."""
    if len(slots) == 1:
        return {slots[0].name: slots[0].fill(inputs)}
    names = [slot.name for slot in slots]
    if not isinstance(inputs, pd.DataFrame):
        raise InputError(
            f"the model has the inputs {quoted(names)}, so the data must be a table of those columns"
        )
    table = select(inputs, names, "the data")
    return {slot.name: slot.fill(table[[slot.name]]) for slot in slots}


def as_numbers(inputs: Inputs) -> np.ndarray:
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    if text := [column for column, cells in inputs.items() if not pd.api.types.is_numeric_dtype(cells)]:
        raise InputError(f"the model takes numbers, but there is text in the column {quoted(text)}")
    whole = all(map(pd.api.types.is_integer_dtype, inputs.dtypes)) and inputs.notna().all(axis=None)
    return inputs.to_numpy(np.int64) if whole else inputs.to_numpy(np.float64, na_value=np.nan)


def as_answers(given: Any, rows: int, output: str | None = None) -> Answers:
    """From an array, a table or mappings by class, alone or among named outputs."""
    if isinstance(given, Mapping):
        return as_answers(given[_chosen(given, output)], rows)
    if isinstance(given, tuple) and given and getattr(given[0], "ndim", 0) == 2:
        return as_answers(given[0], rows)
    if isinstance(given, list) and given and isinstance(given[0], Mapping):
        given = pd.DataFrame(given)
        if output or not all(map(pd.api.types.is_numeric_dtype, given.dtypes)):
            return as_answers({name: cells.tolist() for name, cells in given.items()}, rows, output)
    values = as_array(given)
    if values.ndim == 0 or len(values) != rows or sum(side > 1 for side in values.shape[1:]) > 1:
        raise InputError(f"for {rows} rows the model must give {rows} rows of scores, not {values.shape}")
    values = values.reshape(rows, -1)
    if values.dtype == object:  # A null among numbers is a NaN, not a word.
        values = pd.DataFrame(values).fillna(np.nan).infer_objects().to_numpy()
    named = isinstance(given, pd.DataFrame) and given.shape[1] > 1
    # Pandas numbers the columns that nobody named.
    return Answers(values, list(given) if named and not isinstance(given.columns, pd.RangeIndex) else None)


def _chosen(outputs: Mapping[str, Any], wanted: str | None) -> str:
    if wanted is not None:
        if wanted not in outputs:
            raise InputError(f"the model has no output {wanted!r}; {suggest(wanted, outputs)}")
        return wanted
    names = _scoring(list(outputs)) or list(outputs)
    if len(names) != 1:
        raise InputError(
            f"the model has the outputs {quoted(names)}; name that of the scores with --output-name"
        )
    return names[0]


def _scoring(names: Sequence[str]) -> list[str]:
    fitting = ([name for name in names if re.search(word, str(name), re.I)] for word in SCORE_NAMES)
    return next(filter(None, fitting), [])


def _columns(inputs: Inputs) -> str:
    return f": {quoted(inputs.columns)}" if isinstance(inputs, pd.DataFrame) else ""
