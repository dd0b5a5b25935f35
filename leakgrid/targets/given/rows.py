"""A given model's rows as the tensors that attacks work on, and the way back to the user's own form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leakgrid.core.data import DataKind, FinishedData, Rows, Table
from leakgrid.models.answer_cache import row_keys
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.readers.arrays import channels_first, dense, is_sparse
from leakgrid.readers.candidates import Candidates, are_images
from leakgrid.readers.encoding import are_documents, features_of
from leakgrid.readers.examples import Inputs, take
from leakgrid.utils.fingerprint import fingerprint
from leakgrid.utils.hashing import quick_hashes

MOST_SPARSE_CELLS = 2**25
"""Attacks work on dense rows, so they can alter those of a sparse matrix only up to this size."""


class Codec:
    """Images become (channels, height, width) in [-1, 1], and other numbers stay as they are.

    Any other row becomes one random number, which an attack can ask about but cannot alter.
    """

    def __init__(self, inputs: Inputs | None) -> None:
        self._like = None if inputs is None else take(inputs, np.arange(1))
        self.kind: DataKind = "images" if inputs is not None and are_images(inputs) else "table"
        if isinstance(inputs, pd.DataFrame):
            self.numeric = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in inputs.dtypes)
        elif inputs is not None and is_sparse(inputs):
            self.numeric = inputs.shape[0] * inputs.shape[1] <= MOST_SPARSE_CELLS
        else:
            self.numeric = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf" and inputs.ndim > 1
        if self.kind == "images":
            low, high = float(np.nanmin(np.asarray(inputs))), float(np.nanmax(np.asarray(inputs)))
            self._low, self._half_span = low, (high - low) / 2 or 1.0

    def encode(self, inputs: Inputs | None, count: int) -> Tensor:
        if self.kind == "images":
            pixels = np.ascontiguousarray(channels_first(np.asarray(inputs)))
            return torch.tensor(pixels, dtype=torch.float32).sub_(self._low).div_(self._half_span).sub_(1)
        if self.numeric:
            values = np.asarray(dense(inputs))
            dtype = np.float32 if values.dtype == np.float32 else np.float64
            return torch.from_numpy(np.array(values, dtype, order="C"))
        return torch.from_numpy(np.random.default_rng(0).permutation(count)[:, None].astype(np.float64))

    def restore(self, rows: Tensor) -> Tensor:
        """In the user's range and layout. Gradients pass through."""
        assert self._like is not None
        if self.kind != "images":
            return rows
        like = np.asarray(self._like)
        last = like.ndim == 4 and channels_first(like).shape != like.shape
        rows = rows.permute(0, 2, 3, 1) if last else rows
        return (rows.float().reshape(-1, *like.shape[1:]) + 1) * self._half_span + self._low

    def decode(self, rows: Tensor) -> Inputs:
        """Rows that an attack made up, in the types of the user's own."""
        if self._like is None or not self.numeric:
            raise ValueError(
                "this attack alters rows, which needs the model, and rows that hold numbers alone"
            )
        values = self.restore(rows).numpy(force=True)
        if isinstance(self._like, pd.DataFrame):
            columns = map(_as_type, values.T, self._like.dtypes)
            return pd.DataFrame(dict(zip(self._like.columns, columns, strict=True)))
        values = _as_type(values, self._like.dtype)
        return type(self._like)(values) if is_sparse(self._like) else values


def _as_type(values: np.ndarray, kind: np.dtype) -> np.ndarray:
    if kind.kind in "iu":
        values = values.round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
    return values > 0.5 if kind.kind == "b" else values.astype(kind)


@dataclass(frozen=True, eq=False)
class GivenData(FinishedData):
    """It goes to the workers that train reference models. The model itself stays behind."""

    codec: Codec
    predictions: Predictions
    all_rows: Candidates | None
    """In the user's own form, with those that the budget left out. A predictions file has none."""
    asked: np.ndarray
    """The place of each candidate among all rows."""

    @classmethod
    def of(cls, predictions: Predictions, all_rows: Candidates | None, asked: np.ndarray) -> "GivenData":
        inputs = all_rows and (all_rows if len(asked) == len(all_rows) else all_rows[asked]).inputs
        codec, members = Codec(inputs), torch.tensor(predictions.members)
        rows = Rows(codec.encode(inputs, len(asked)), torch.tensor(predictions.labels))
        sides = rows[members], rows[~members], rows[:0]
        finished = codec.kind, *sides, predictions.classes, rows, members, predictions.where
        people: dict[str, Any] = {"places": predictions.places, "groups": predictions.groups}
        if predictions.persons is not None:  # Someone on both sides counts as two, and is warned of.
            people["persons"] = 2 * torch.tensor(predictions.persons) + members
        return cls(*finished, codec, predictions, all_rows, asked, **people)

    @cached_property
    def digest(self) -> str:
        """Of the rows alone, so that two models of the same rows share what they can."""
        rows, labels = self.all_rows, self.candidates.labels
        own = rows and (row_keys(rows.inputs), repr(rows.labels.tolist()), rows.members)
        return fingerprint((self.classes, labels, self.members, self.asked, own, self.persons))

    @cached_property
    def spread(self) -> Tensor:
        """Rows that stand as one random number each are all far apart."""
        return super().spread if self.codec.numeric else torch.ones(self.shape)

    @property
    def features(self) -> Tensor:
        """A table of predictions has none, and neither have documents."""
        if self.all_rows is None or are_documents(self.all_rows.inputs):
            return torch.zeros(len(self.asked), 1)
        return features_of(self.own_inputs())

    @property
    def table(self) -> Table | None:
        return None if self.all_rows is None else Table(self.own_inputs())

    @property
    def holds_numbers(self) -> bool:
        return self.codec.numeric

    def own_inputs(self) -> Inputs:
        """The candidates', in the user's form."""
        assert self.all_rows is not None
        inputs = self.all_rows.inputs
        return inputs if len(self.asked) == len(self.all_rows) else take(inputs, self.asked)

    @cached_property
    def tokens(self) -> Tensor:
        """Whole numbers, which no row is."""
        return self._token_places.argsort()[:, None]

    @cached_property
    def _token_places(self) -> Tensor:
        return torch.from_numpy(np.random.default_rng(0).permutation(len(self.asked)))

    def find(self, inputs: Tensor) -> Tensor:
        """Each row's or token's place among the candidates, or -1."""
        if are_tokens(inputs):
            return self._token_places[inputs[:, 0].cpu()]
        known, (index, firsts) = self.candidates.inputs, self._index
        if inputs.shape[1:] != known.shape[1:]:
            raise ValueError(f"the attack sent rows shaped {tuple(inputs.shape[1:])}, not {self.shape}")
        bits = _bits(inputs.detach().to("cpu", known.dtype))
        places = firsts[index.get_indexer(quick_hashes(bits))]
        return torch.from_numpy(np.where((_bits(known)[places] == bits).all(1), places, -1))

    @cached_property
    def _index(self) -> tuple[pd.Index, np.ndarray]:
        distinct, firsts = np.unique(quick_hashes(self.candidates.inputs), return_index=True)
        return pd.Index(distinct), firsts


def are_tokens(inputs: Tensor) -> bool:
    return inputs.dtype == torch.long and inputs.shape[1:] == (1,)


def _bits(rows: Tensor) -> np.ndarray:
    return rows.contiguous().flatten(1).numpy().view(np.uint32)
