"""Generic networks as reference models, for a model whose training cannot be repeated.

They learn which rows are hard for any model. A model that is sure of such a row has probably seen it.
"""

import math
from typing import NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Rows
from leakgrid.core.model import in_batches
from leakgrid.core.references import halves
from leakgrid.core.seeds import derive, seeded
from leakgrid.core.stacked import fit_stacked
from leakgrid.core.stage import Context
from leakgrid.core.training import Recipe
from leakgrid.readers.arrays import channels_first
from leakgrid.readers.candidates import are_images
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs
from leakgrid.readers.sparse import folded, is_sparse
from leakgrid.targets.given.rows import GivenData

WIDTH, RATE = 96, 3e-3
EPOCHS, BATCH, MOST_STEPS = 25, 128, 1500
SIDE, MOST_VALUES = 32, 4096


def objection(inputs: Inputs) -> str | None:
    documents = isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind not in "biuf"
    return "it needs rows that a small network can take, and these are documents" if documents else None


def refuse(inputs: Inputs) -> NoReturn:
    raise ValueError("stand-ins cannot answer for altered rows")


def train(count: int, seed: int, context: Context) -> Artifact:
    data = context.data
    assert isinstance(data, GivenData)
    rows = Rows(_features(data.own_inputs()), data.candidates.labels).to(context.device)
    included = halves(len(rows), count, seed)
    with seeded(seed, "stand-ins"):
        networks = [
            nn.Sequential(
                nn.Linear(rows.inputs.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(data.classes))
            ).to(context.device)
            for _ in included
        ]
    half = len(rows) // 2
    batch = max(BATCH, min(8 * BATCH, half * EPOCHS // MOST_STEPS))
    epochs = max(1, min(EPOCHS, MOST_STEPS // math.ceil(half / batch)))
    subsets, seeds = (
        [mask.nonzero()[:, 0] for mask in included],
        [derive(seed, "stand-in", n) for n in range(count)],
    )
    fit_stacked(networks, rows, subsets, Recipe(epochs, batch, RATE, schedule="cosine"), seeds)
    tables = [in_batches(network.eval(), rows.inputs).double().softmax(1) for network in networks]
    return Artifact({"probabilities": torch.stack(tables), "included": included})


def _features(inputs: Inputs) -> Tensor:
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
