"""The public rows that an attacker gets, and the held-out rows on which its copy is graded."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leakgrid.core.data import Data, Rows
from leakgrid.readers.encoding import encode
from leakgrid.utils.hashing import row_hashes

FEWEST_ROWS = 20
"""On each side."""


@dataclass(frozen=True)
class Split:
    """Both sides as an attack and its copy see them."""

    public: Tensor
    held_out: Rows
    originals: dict[int, Tensor] | None = None
    """If they were encoded: by its hash, each row as the model takes it."""

    def for_model(self, inputs: Tensor) -> Tensor:
        if self.originals is None:
            return inputs
        hashes = _hashes(inputs).tolist()
        if not self.originals.keys() >= set(hashes):
            raise ValueError("this attack alters rows, which needs rows that hold numbers alone")
        return torch.stack([self.originals[each] for each in hashes]).to(inputs.device)


def split_of(data: Data) -> Split:
    """No held-out row equals a public one."""
    if len(data.public) or data.auxiliary_images is not None:
        public = data.public.inputs if data.auxiliary_images is None else data.auxiliary_images
        return Split(public, data.evaluation[~torch.isin(_hashes(data.evaluation.inputs), _hashes(public))])
    rows, originals = data.evaluation, None
    if (table := table_with_text(data)) is not None:
        features = torch.from_numpy(np.hstack(encode(table, np.arange(len(table)))))
        originals = dict(zip(_hashes(features).tolist(), rows.inputs, strict=True))
        rows = Rows(features, rows.labels)
    # With no public rows, the non-members are dealt to both sides, by their content.
    is_public = _hashes(rows.inputs) % 2 == 0
    return Split(rows.inputs[is_public], rows[~is_public], originals)


def table_with_text(data: Data) -> pd.DataFrame | None:
    """The non-members, if they are a table that no network can take as it is."""
    if data.holds_numbers or (table := data.table) is None or not isinstance(table.inputs, pd.DataFrame):
        return None
    return table.inputs[~data.split(0).members.numpy()]


def _hashes(inputs: Tensor) -> Tensor:
    return row_hashes(inputs, 0, "extraction")
