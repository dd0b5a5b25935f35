"""An epoch of our DP-SGD beside Opacus's own engine, with the same network, batches, clip and noise."""

from functools import partial

import pytest
import torch
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset

from leakgrid.core.defense import Job
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1
from leakgrid.training.loop import row_losses

BATCH = 250


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [Mlp1, Cnn2], ids=["mlp1", "cnn2"])
def test_dp_sgd(versus, device, scale, model, digits):
    target, rows = model(data=MnistSample()), digits.private[: 1000 * scale]
    job = Job(partial(target.build, digits), target.recipe, "images", rows, digits.public, 10, 0, device)

    def opacus():
        network = job.network().to(memory_format=torch.contiguous_format)
        network, optimizer, loader = PrivacyEngine(accountant="rdp").make_private(
            module=network,
            optimizer=torch.optim.Adam(network.parameters(), 5e-3),
            data_loader=DataLoader(TensorDataset(rows.inputs, rows.labels), BATCH),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
        )
        for inputs, labels in loader:
            optimizer.zero_grad()
            row_losses(network(inputs.to(device)), labels.to(device)).mean().backward()
            optimizer.step()
        return network

    network = versus(
        f"DP-SGD, {model.name}",
        plain=opacus,
        fast=lambda: DpSgd(noise_multiplier=1.0, batch_size=BATCH, epochs=1).train(job).network,
        size=f"{len(rows):,} rows",
        per="epoch",
        rounds=2,
    )
    assert not torch.equal(next(network.parameters()), next(job.network().parameters()))
