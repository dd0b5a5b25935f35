"""A literal GAMIN step against cnn2 as a run takes it, beside the plain path."""

import torch

from leakgrid.attacks.gamin.attack import Gamin
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.targets.trained.classifiers import Cnn2


def test_gamin_step(versus, device, scale, digits):
    # Only a GPU stacks the classes.
    members, steps = (10 * scale, 40) if device.type == "cuda" else (1, 2 * scale)
    oracle = Oracle(Served(Cnn2(data=MnistSample()).build(digits).to(device)), 10**10)
    challenge, trainers = InversionChallenge(digits.shape, 10, device), {}

    def train(execution, count):
        if execution not in trainers:
            classes = torch.arange(count, device=device)[:, None] % 10
            trainers[execution] = Gamin(recipe="literal", execution=execution).start(
                oracle, challenge, classes
            )
        trainer, step = trainers[execution]
        for _ in range(steps):
            step()
        return trainer.latest

    latest = versus(
        "GAMIN step",
        plain=lambda: train("plain", 1),
        fast=lambda: train("fast", members),
        size=f"{members} classes" if members > 1 else f"{steps} steps",
        per="class and step",
        units=(steps, members * steps),
    )
    assert latest.isfinite().all()
