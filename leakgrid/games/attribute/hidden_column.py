"""The hidden column of a model's rows: its true values, those worth trying, and its imputation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leakgrid.core.data import Grouping, Table
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs
from leakgrid.readers.groups import INPUTS, as_table, cells_named, columns_named, grouping
from leakgrid.training.ridge import expanded, left_out_fit

LEAST_CHANCE = 0.01


@dataclass(frozen=True, eq=False)
class HiddenColumn:
    inputs: Inputs
    columns: list
    """Several, if it is one-hot."""
    truth: Grouping
    """A guess of a number is right if it lies in the right bin."""
    donors: np.ndarray
    """For each value to try, a row that has it. Copying its cells keeps the model's own types."""
    own: np.ndarray
    """For each row, the trial that holds its true value, or -1. A model may have memorised just that."""

    @classmethod
    def of(cls, rows: Table, name: str, values: int) -> "HiddenColumn":
        table = as_table(rows.inputs, INPUTS) if rows.cells is None else rows.cells
        cells = cells_named(table, name, INPUTS).reset_index(drop=True)
        columns = columns_named(table, name, INPUTS)
        if rows.cells is not None:
            columns = [place for place, source in enumerate(rows.sources) if source in columns]
        truth, donors = grouping(name, cells), _donors(cells, values)
        return cls(rows.inputs, columns, truth, donors, _nearest(cells, truth, donors))

    def altered(self, rows: np.ndarray, values: np.ndarray) -> Inputs:
        table = as_table(self.inputs, INPUTS)
        altered = table.iloc[rows].reset_index(drop=True)
        givers = np.where(self.own[rows] == values, rows, self.donors[values])
        for column in self.columns:
            altered[column] = table[column].iloc[givers].reset_index(drop=True)
        return altered if isinstance(self.inputs, pd.DataFrame) else altered.to_numpy()

    def imputed(self, rows: np.ndarray, labels: Tensor) -> Tensor:
        """Each row's chance of each group, from its other columns and its label, learnt on the other rows."""
        others = as_table(self.inputs, INPUTS).iloc[rows].drop(columns=self.columns).reset_index(drop=True)
        known = pd.DataFrame(labels.numpy()).astype(str if labels.ndim == 1 else float)
        table = pd.concat([others, known], axis=1, ignore_index=True)
        features = torch.from_numpy(np.hstack(encode(table, np.arange(len(rows)))))
        wanted = torch.from_numpy(self.truth.codes[rows, None] == np.arange(len(self.truth.values)))
        return left_out_fit(expanded(features), wanted.double())[0].clamp(min=LEAST_CHANCE)


def _donors(cells: pd.Series, count: int) -> np.ndarray:
    """The commonest values, and for numbers also some from all over their range."""
    codes = pd.factorize(cells, use_na_sentinel=False)[0]
    _, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
    chosen = np.argsort(-sizes, kind="stable")
    if cells.dtype.kind in "iufM" and len(firsts) > count:
        ordered = cells.sort_values(kind="stable").index.to_numpy()
        spread = codes[ordered[((np.arange(count) + 0.5) * len(cells) / count).astype(int)]]
        chosen = pd.unique(np.concatenate([spread, chosen]))
    return firsts[chosen[:count]]


def _nearest(cells: pd.Series, truth: Grouping, donors: np.ndarray) -> np.ndarray:
    """For each row, the place of the nearest donor in its own group."""
    ranks = pd.factorize(cells, sort=cells.dtype.kind in "iufM")[0]
    places, distances = np.full(len(cells), -1), np.full(len(cells), np.inf)
    for place, donor in enumerate(donors):
        distance = np.where(truth.codes == truth.codes[donor], np.abs(ranks - ranks[donor]), np.inf)
        places[distance < distances] = place
        distances = np.minimum(distances, distance)
    return places
