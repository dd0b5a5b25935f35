from functools import partial

import pytest
import torch

from leakgrid.core.defense import Job
from leakgrid.data.mnist import MnistSample
from leakgrid.targets.trained.classifiers import Mlp1


@pytest.fixture(scope="session")
def job_of(digits):
    def make(private=1000, public=300, model=Mlp1, device="cpu"):
        target = model(data=MnistSample())
        rows, pool = digits.private[:private], digits.public[:public]
        build = partial(target.build, digits)
        return Job(
            build,
            target.recipe,
            "images",
            rows,
            pool,
            10,
            seed=0,
            device=torch.device(device),
            published=True,
        )

    return make


@pytest.fixture(scope="session")
def accuracy_of(digits):
    def measure(network):
        rows = digits.evaluation.to(next(network.parameters()).device)
        with torch.no_grad():
            return (network(rows.inputs).argmax(1) == rows.labels).double().mean().item()

    return measure
