"""Membership's reference models as a run trains them, beside a plain loop."""

from dataclasses import replace
from functools import partial

import pytest

from leakgrid.core.defense import Job, TrainingDefense
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.plain import Plain
from leakgrid.targets.trained.classifiers import Cnn2, Mlp2
from leakgrid.utils.subsets import random_half

LOOPED = 2


@pytest.mark.parametrize("model", [Mlp2, Cnn2], ids=["mlp2", "cnn2"])
def test_references(versus, device, scale, model, digits):
    target = model(data=MnistSample())
    on_gpu = device.type == "cuda"
    count, recipe = (16 * scale, target.recipe) if on_gpu else (2 * scale, replace(target.recipe, epochs=1))
    job = Job(partial(target.build, digits), recipe, "images", digits.private, digits.public, 10, 0, device)
    halves = [random_half(len(digits.private), seed).nonzero()[:, 0] for seed in range(count)]

    networks = versus(
        f"Reference models, {model.name}",
        plain=lambda: TrainingDefense.train_references(Plain(), job, halves[:LOOPED], range(LOOPED)),
        fast=lambda: Plain().train_references(job, halves, range(count)),
        size=f"{count} models",
        per="model",
        units=(LOOPED, count),
        rounds=1 if on_gpu else 3,
    )
    rows = digits.evaluation.to(device)
    assert (networks[-1](rows.inputs).argmax(1) == rows.labels).double().mean() > 0.6
