"""Membership's reference models as one stacked batch, beside a loop that trains them one by one."""

from dataclasses import replace
from functools import partial

from leakgrid.core.defense import Job, TrainingDefense
from leakgrid.core.references import random_half
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.plain import Plain
from leakgrid.targets.classifiers import Mlp2

LOOPED = 2


def test_references(versus, device, scale, digits):
    target = Mlp2(data=MnistSample())
    count, recipe = 16 * scale, target.recipe if device.type == "cuda" else replace(target.recipe, epochs=1)
    job = Job(partial(target.build, digits), recipe, "images", digits.private, digits.public, 10, 0, device)
    halves = [random_half(len(digits.private), seed).nonzero()[:, 0] for seed in range(count)]

    networks = versus(
        "Reference models, mlp2",
        plain=lambda: TrainingDefense.train_references(Plain(), job, halves[:LOOPED], range(LOOPED)),
        fast=lambda: Plain().train_references(job, halves, range(count)),
        size=f"{count} models",
        per="model",
        units=(LOOPED, count),
        rounds=1,
    )
    rows = digits.evaluation.to(device)
    assert (networks[-1](rows.inputs).argmax(1) == rows.labels).double().mean() > 0.6
