"""Membership's reference models as a run trains them, beside a plain loop."""

from dataclasses import replace
from functools import partial

import pytest

from leakgrid.core.defense import Job, TrainingDefense
from leakgrid.data.cifar import Cifar10
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.plain import Plain
from leakgrid.targets.trained.classifiers import Cnn2, Mlp2
from leakgrid.targets.trained.resnet import Resnet9
from leakgrid.utils.subsets import random_half
from tests.speed.test_pictures import noise

LOOPED = 2


def looped(job, subsets):
    """One after another, step by step, in float32."""
    job = replace(job, recipe=replace(job.recipe, bfloat16=False))
    return TrainingDefense.train_references(Plain(), job, subsets, range(len(subsets)))


@pytest.mark.parametrize("model", [Mlp2, Cnn2], ids=["mlp2", "cnn2"])
def test_references(versus, device, scale, model, digits):
    target = model(data=MnistSample())
    on_gpu = device.type == "cuda"
    count, recipe = (16 * scale, target.recipe) if on_gpu else (2 * scale, replace(target.recipe, epochs=1))
    job = Job(partial(target.build, digits), recipe, "images", digits.private, digits.public, 10, 0, device)
    halves = [random_half(len(digits.private), seed).nonzero()[:, 0] for seed in range(count)]

    networks = versus(
        f"Reference models, {model.name}",
        plain=lambda: looped(job, halves[:LOOPED]),
        fast=lambda: Plain().train_references(job, halves, range(count)),
        size=f"{count} models",
        per="model",
        units=(LOOPED, count),
        rounds=1 if on_gpu else 3,
    )
    rows = digits.evaluation.to(device)
    assert (networks[-1](rows.inputs).argmax(1) == rows.labels).double().mean() > 0.6


@pytest.mark.gpu
def test_resnet9_references(versus, device):
    """Sixteen, each on half of as many pictures as CIFAR-10 has. The aim is 7.5 seconds for each."""
    target, data = Resnet9(data=Cifar10()), noise(50_000)
    job = Job(partial(target.build, data), target.recipe, "images", data.private, data.public, 10, 0, device)
    halves = [random_half(len(data.private), seed).nonzero()[:, 0] for seed in range(16)]
    networks = versus(
        "Reference models, resnet9",
        plain=lambda: looped(job, halves[:1]),
        fast=lambda: Plain().train_references(job, halves, range(16)),
        size="16 models",
        per="model",
        units=(1, 16),
        rounds=1,
        warm_up=False,
    )
    assert all(weight.isfinite().all() for weight in networks[-1].parameters())
