"""A small network for DP-SGD. Bounded activations keep gradients small (Papernot et al., 2021)."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import Data, DataKind
from leakgrid.core.target import Target
from leakgrid.targets.trained.classifiers import FeedForward
from leakgrid.utils.errors import InputError

SMALLEST_SIDE = 10


class TanhCnn(Target):
    """Two normalised tanh convolutions, of 16 and 32 filters, with pooling. It is made for DP-SGD."""

    name: ClassVar[str] = "tanh-cnn"
    reads: ClassVar[tuple[DataKind, ...]] = ("images",)

    learning_rate: float = Field(3e-3, gt=0, description="The optimizer's initial rate.")

    def check(self, data: Data) -> None:
        if min(data.shape[1:]) < SMALLEST_SIDE:
            raise InputError(f"{self.name} needs images of at least {SMALLEST_SIDE} pixels a side")

    def build(self, data: Data) -> nn.Module:
        body = nn.Sequential(
            Standardise(),
            *(nn.Conv2d(data.shape[0], 16, 4, padding=1), nn.MaxPool2d(3, 2), Standardise(), nn.Tanh()),
            *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.MaxPool2d(2, 1), Standardise(), nn.Tanh()),
            nn.Flatten(),
        )
        features = body(torch.zeros(1, *data.shape)).shape[1]
        network = FeedForward(*body, nn.Linear(features, len(data.classes)))
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Standardise(nn.Module):
    """Each picture by its own mean and deviation. Unlike GroupNorm, it keeps the channels last under vmap."""

    capturable = True

    def forward(self, signal: Tensor) -> Tensor:
        signal = signal.movedim(1, -1)
        return functional.layer_norm(signal, signal.shape[1:]).movedim(-1, 1)
