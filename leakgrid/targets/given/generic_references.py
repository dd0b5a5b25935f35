"""Generic networks as reference models, for a model whose training cannot be repeated.

They learn which rows are hard for any model. A model that is sure of such a row has probably seen it.
"""

import math
from typing import NoReturn

import torch
from torch import nn

from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Rows
from leakgrid.core.model import in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.core.stage import Context
from leakgrid.readers.examples import Inputs
from leakgrid.readers.features import are_documents
from leakgrid.targets.given.rows import GivenData
from leakgrid.targets.trained.classifiers import FeedForward
from leakgrid.training.stacked import fit_many
from leakgrid.utils.error_scale import fit_error_scale, on_error_scale
from leakgrid.utils.seeds import derive, seeded
from leakgrid.utils.subsets import halves

WIDTH, RATE = 96, 3e-3
EPOCHS, BATCH, MOST_STEPS = 25, 128, 500


def why_not_applicable(inputs: Inputs) -> Notice | None:
    documents = are_documents(inputs)
    return (
        Notice("other data", "it needs rows that a small network can take, and these are documents")
        if documents
        else None
    )


def refuse(inputs: Inputs) -> NoReturn:
    raise ValueError("stand-ins cannot answer for altered rows")


def train(count: int, seed: int, context: Context) -> Artifact:
    data = context.data
    assert isinstance(data, GivenData)
    labels = taught = data.candidates.labels
    if data.task == "regression":
        scale = fit_error_scale(labels.median(0).values.expand_as(labels), labels)
        labels = on_error_scale(labels, scale)
        taught = ((labels - labels.mean(0)) / labels.std(0)).float()
    rows = Rows(data.features, taught).to(context.device)
    included = halves(len(rows), count, seed, persons=data.persons)
    with seeded(seed, "stand-ins"):
        networks = [
            FeedForward(
                nn.Linear(rows.inputs.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, len(data.classes))
            ).to(context.device)
            for _ in included
        ]
    half = len(rows) // 2
    batch = max(BATCH, min(2 * BATCH, half * EPOCHS // MOST_STEPS))
    epochs = max(1, min(EPOCHS, MOST_STEPS // math.ceil(half / batch)))
    subsets = [mask.nonzero()[:, 0] for mask in included]
    seeds = [derive(seed, "stand-in", number) for number in range(count)]
    fit_many(networks, rows, subsets, Recipe(epochs, batch, RATE, schedule="cosine"), seeds)
    outputs = torch.stack([in_batches(network.eval(), rows.inputs).double().cpu() for network in networks])
    if data.task == "regression":
        tables = scale * (outputs.clamp(-50, 50) * labels.std(0) + labels.mean(0)).sinh()
    else:
        tables = outputs.sigmoid() if data.task == "multi-label" else outputs.softmax(2)
    return Artifact({"probabilities": tables, "included": included})
