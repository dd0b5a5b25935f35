"""PATE's network teachers as a run trains them, beside a plain loop."""

from functools import partial

import pytest
import torch

from leakgrid.core.recipe import Recipe
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.pate.teachers import BATCH_SIZE
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1
from leakgrid.training.loop import fit
from leakgrid.training.stacked import fit_many
from leakgrid.utils.seeds import generator

SHARD, LOOPED = 240, 5


@pytest.mark.parametrize("model", [Mlp1, Cnn2], ids=["mlp1", "cnn2"])
def test_teachers(versus, device, scale, model, digits):
    # On a GPU, up to the published 250 teachers. On a CPU that many would take minutes.
    count, epochs = (25 * scale, 10) if device.type == "cuda" else (5 * scale, 1)
    networks = [model(data=MnistSample()).build(digits).to(device) for _ in range(count)]
    rows, recipe = digits.private.to(device), Recipe(epochs, BATCH_SIZE, 1e-3)
    # The sample is too small for so many disjoint shards, and overlap does not change the work.
    shards = list(torch.randint(len(rows), (count, SHARD), generator=generator(0, "shards")))

    def loop():
        for seed in range(LOOPED):
            fit(networks[seed], rows[shards[seed]], recipe, seed)

    versus(
        f"PATE teachers, {model.name}",
        plain=loop,
        fast=partial(fit_many, networks, rows, shards, recipe, range(count)),
        size=f"{count:,} teachers",
        per="teacher",
        units=(LOOPED, count),
        rounds=2,
    )
    own = rows[shards[0]]
    assert (networks[0](own.inputs).argmax(1) == own.labels).double().mean() > 0.3
