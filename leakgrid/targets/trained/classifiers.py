"""The networks of the GAMIN paper (Aïvodji et al., 2019, table 5) and MemGuard's, for any input."""

from dataclasses import replace
from math import prod
from typing import ClassVar

import torch
from pydantic import Field
from torch import nn

from leakgrid.core.data import Data, DataKind
from leakgrid.core.recipe import OptimizerName, Recipe
from leakgrid.core.target import Target
from leakgrid.utils.errors import InputError


class FeedForward(nn.Sequential):
    """Opts in to the fast paths that `core.networks` describes."""

    capturable = True


class Classifier(Target):
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")
    convolutions: ClassVar[tuple[int, ...]] = ()
    hidden: ClassVar[tuple[int, ...]] = ()

    def check(self, data: Data) -> None:
        smallest = 2 ** (len(self.convolutions) + 1) - 1
        if self.convolutions and min(data.shape[1:]) < smallest:
            raise InputError(f"{self.name} needs images of at least {smallest} pixels a side")

    def build(self, data: Data) -> nn.Module:
        layers: list[nn.Module] = []
        shape = data.shape
        for channels in self.convolutions:
            # Pooling before the ReLU gives the same function with a quarter of the work.
            layers += [nn.Conv2d(shape[0], channels, 2), nn.MaxPool2d(2), nn.ReLU()]
            shape = (channels, *((side - 1) // 2 for side in shape[1:]))
        layers.append(nn.Flatten())
        features = prod(shape)
        for width in self.hidden:
            layers += [nn.Linear(features, width), nn.ReLU()]
            features = width
        network = FeedForward(*layers, nn.Linear(features, len(data.classes)))
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Soft(Classifier):
    """Softmax regression."""

    name: ClassVar[str] = "soft"


class Mlp1(Classifier):
    """One hidden layer of 100 units."""

    name: ClassVar[str] = "mlp1"
    hidden: ClassVar[tuple[int, ...]] = (100,)


class Mlp2(Classifier):
    """Two hidden layers of 200 units."""

    name: ClassVar[str] = "mlp2"
    hidden: ClassVar[tuple[int, ...]] = (200, 200)

    epochs: int = Field(20, ge=1, le=10_000, description="Passes over the private rows.")


class Mlp4(Classifier):
    """Hidden layers of 1,024, 512, 256 and 128 units: the network published for the Location table."""

    name: ClassVar[str] = "mlp4"
    hidden: ClassVar[tuple[int, ...]] = (1024, 512, 256, 128)

    # The paper's SGD has no momentum, and takes 200 epochs to get as far.
    epochs: int = Field(30, ge=1, le=10_000, description="Passes over the private rows.")
    batch_size: int = Field(64, ge=1, description="Rows per step.")
    learning_rate: float = Field(0.01, gt=0, description="The optimizer's initial rate.")
    optimizer: OptimizerName = Field("sgd", description="SGD has momentum 0.9.")

    def build(self, data: Data) -> nn.Module:
        network = super().build(data)
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                # As in the paper. From torch's smaller weights SGD hardly moves.
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        return network


class Cnn1(Classifier):
    """One 2x2 convolution with pooling, then 200 units."""

    name: ClassVar[str] = "cnn1"
    reads: ClassVar[tuple[DataKind, ...]] = ("images",)
    convolutions: ClassVar[tuple[int, ...]] = (32,)
    hidden: ClassVar[tuple[int, ...]] = (200,)

    epochs: int = Field(6, ge=1, le=10_000, description="Passes over the private rows.")
    learning_rate: float = Field(2e-3, gt=0, description="The optimizer's initial rate.")

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, bfloat16=True)


class Cnn2(Cnn1):
    """Two 2x2 convolutions with pooling, then 200 units."""

    name: ClassVar[str] = "cnn2"
    convolutions: ClassVar[tuple[int, ...]] = (32, 64)
