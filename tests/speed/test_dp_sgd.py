"""An epoch of our DP-SGD beside Opacus's ghost clipping, with the same network, batches, clip and noise."""

from functools import partial

import pytest
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from leakgrid.core.defense import Job
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1
from leakgrid.targets.trained.tanh_cnn import TanhCnn

BATCH = 500


class OwnForward(nn.Module):
    def __init__(self, data, convolves):
        super().__init__()
        self.convolution = nn.Conv2d(1, 16, 4, stride=2, padding=1) if convolves else None
        self.hidden, self.head = nn.Linear(784, 256), nn.Linear(256, len(data.classes))

    def forward(self, images):
        if self.convolution:
            images = functional.max_pool2d(self.convolution(images).relu(), 2)
        return self.head(self.hidden(images.flatten(1)).relu())


NETWORKS = {model.name: model(data=MnistSample()).build for model in (Mlp1, Cnn2, TanhCnn)} | {
    "own dense forward": partial(OwnForward, convolves=False),
    "own convolutional forward": partial(OwnForward, convolves=True),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NETWORKS)
def test_dp_sgd(versus, device, scale, name, digits):
    rows, recipe = digits.private[: 1000 * scale], Mlp1(data=MnistSample()).recipe
    job = Job(
        partial(NETWORKS[name], digits), recipe, "images", rows, digits.public, 10, 0, device, published=True
    )

    def opacus():
        network = job.network().to(memory_format=torch.contiguous_format)
        network, optimizer, loss, loader = PrivacyEngine(accountant="rdp").make_private(
            module=network,
            optimizer=torch.optim.Adam(network.parameters(), 5e-3),
            criterion=nn.CrossEntropyLoss(),
            data_loader=DataLoader(TensorDataset(rows.inputs, rows.labels), BATCH),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
            grad_sample_mode="ghost",
        )
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss(network(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
        return network

    network = versus(
        f"DP-SGD, {name}",
        plain=opacus,
        fast=lambda: DpSgd(noise_multiplier=1.0, batch_size=BATCH, epochs=1).train(job).network,
        size=f"{len(rows):,} rows",
        per="epoch",
        rounds=5,
    )
    assert not torch.equal(next(network.parameters()), next(job.network().parameters()))
