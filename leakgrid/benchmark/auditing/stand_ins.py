"""Generic networks as reference models, for a model whose training cannot be repeated.

They learn which rows are hard for any model. A model that is sure of such a row has probably seen it.
"""

import math
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.attacks.membership.rmia import Rmia
from leakgrid.benchmark.auditing.references import References
from leakgrid.benchmark.games.references import halves
from leakgrid.core.data import Rows
from leakgrid.core.errors import InputError
from leakgrid.core.oracle import in_batches
from leakgrid.core.seeds import derive, seeded
from leakgrid.core.stacked import fit_stacked
from leakgrid.core.training import Recipe
from leakgrid.models.scored import Scored
from leakgrid.readers.arrays import channels_first
from leakgrid.readers.candidates import are_images
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs

COUNT, WIDTH, RATE = 4, 96, 3e-3
EPOCHS, BATCH, MOST_STEPS = 25, 128, 1500
SIDE, MOST_VALUES = 32, 4096


class StandIns(Rmia):
    name: ClassVar[str] = "stand-ins"

    @property
    def knowledge(self) -> str:
        return f"{self.references} generic reference models"


def train_stand_ins(features: Tensor, scored: Scored, seed: int) -> References:
    rows, included = Rows(features, torch.tensor(scored.labels)), halves(len(scored), COUNT, seed)
    with seeded(seed, "stand-ins"):
        networks = [
            nn.Sequential(
                nn.Linear(rows.inputs.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(scored.classes))
            )
            for _ in included
        ]
    half = len(rows) // 2
    batch = max(BATCH, min(8 * BATCH, half * EPOCHS // MOST_STEPS))
    epochs = max(1, min(EPOCHS, MOST_STEPS // math.ceil(half / batch)))
    subsets, seeds = (
        [mask.nonzero()[:, 0] for mask in included],
        [derive(seed, "stand-in", n) for n in range(COUNT)],
    )
    fit_stacked(networks, rows, subsets, Recipe(epochs, batch, RATE, schedule="cosine"), seeds)
    tables = [in_batches(network.eval(), rows.inputs).double().softmax(1).numpy() for network in networks]
    return References([], tables, included)


def features_of(inputs: Inputs) -> Tensor:
    if isinstance(inputs, np.ndarray) and inputs.ndim == 1 and inputs.dtype.kind not in "biuf":
        raise InputError("these are documents")
    if are_images(inputs):
        images = channels_first(np.asarray(inputs))
        size = min(images.shape[2], SIDE), min(images.shape[3], SIDE)
        parts = (torch.tensor(images[n : n + 256], dtype=torch.float32) for n in range(0, len(images), 256))
        values = torch.cat([functional.adaptive_avg_pool2d(part, size) for part in parts]).flatten(1)
        return (values - values.mean(0)) / (2 * values.std() + 1e-12)
    if isinstance(inputs, np.ndarray):
        flat = inputs.reshape(len(inputs), -1)
        inputs = pd.DataFrame(flat[:, :: math.ceil(flat.shape[1] / MOST_VALUES)]).infer_objects()
    return torch.from_numpy(np.hstack(encode(inputs, np.arange(len(inputs)))))
