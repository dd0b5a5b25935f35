"""The groups of a trained target's rows, from the cells of the user's table."""

import numpy as np
import pandas as pd
import torch

from leakgrid.core.data import Data, Grouping
from leakgrid.core.target import Target
from leakgrid.readers.groups import cells_named, grouping
from leakgrid.utils.errors import InputError


def groupings_of(target: Target, data: Data) -> list[Grouping]:
    """Of the private rows without any canaries, and then of the evaluation rows."""
    if not target.groups:
        return []
    if data.cells is None:
        raise InputError(f"groups needs a table of your own, and {target.data.label} is none")
    table, ordinary = data.cells.reset_index(drop=True), len(data.cells) - len(data.evaluation)
    if label := getattr(target.data, "label_column", None):
        labels = torch.cat([data.private.labels[:ordinary], data.evaluation.labels]).numpy()
        table[label] = pd.Series(np.array(data.classes, object)[labels])
    names = dict.fromkeys(map(str, target.groups))
    return [grouping(name, cells_named(table, name, "groups: the table")) for name in names]
