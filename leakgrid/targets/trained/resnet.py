"""ResNet-9 (Page, 2018), the small residual network on which CIFAR-10 is trained fast."""

from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from leakgrid.core.data import Data, DataKind
from leakgrid.core.recipe import Augmentation, OptimizerName, Recipe, Schedule
from leakgrid.core.target import AUGMENT, Target
from leakgrid.utils.errors import InputError

POOLINGS = 3
WEIGHT_DECAY = 1.5e-3
INPUT_SCALE, LOGIT_SCALE = 2, 1 / 8
GROUPS = 8


class Resnet9(Target):
    """Eight convolutions with two residual blocks. Under DP-SGD, GroupNorm takes BatchNorm's place."""

    name: ClassVar[str] = "resnet9"
    reads: ClassVar[tuple[DataKind, ...]] = ("images",)

    width: int = Field(64, ge=GROUPS, le=256, multiple_of=GROUPS, description="Filters in the first layer.")
    epochs: int = Field(16, ge=1, le=10_000, description="Passes over the private rows.")
    learning_rate: float = Field(0.1, gt=0, description="The optimizer's highest rate.")
    optimizer: OptimizerName = Field("sgd", description="SGD has momentum 0.9.")
    schedule: Schedule = Field("one-cycle", description="How the learning rate changes.")
    augment: tuple[Augmentation, ...] = Field(("flip", "shift"), description=AUGMENT)

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, weight_decay=WEIGHT_DECAY, bfloat16=True)

    def check(self, data: Data) -> None:
        if min(data.shape[1:]) < 2**POOLINGS:
            raise InputError(f"{self.name} needs images of at least {2**POOLINGS} pixels a side")

    def build(self, data: Data) -> nn.Module:
        one, two, four, eight = (self.width * factor for factor in (1, 2, 4, 8))
        network = Network(
            self._block(data.shape[0], one),
            self._block(one, two, pool=True),
            Residual(self._block(two, two), self._block(two, two)),
            self._block(two, four, pool=True),
            self._block(four, eight, pool=True),
            Residual(self._block(eight, eight), self._block(eight, eight)),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            nn.Linear(eight, len(data.classes)),
        )
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _block(self, inputs: int, outputs: int, pool: bool = False) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        # Filters that start by passing their input on shorten the training (Jordan, 2024).
        nn.init.dirac_(convolution.weight[:inputs])
        norm = nn.GroupNorm(GROUPS, outputs) if self.clipped else nn.BatchNorm2d(outputs)
        return nn.Sequential(convolution, *[nn.MaxPool2d(2)] * pool, norm, nn.GELU())


class Network(nn.Sequential):
    capturable = True

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(INPUT_SCALE * images) * LOGIT_SCALE


class Residual(nn.Sequential):
    capturable = True

    def forward(self, signal: Tensor) -> Tensor:
        return signal + super().forward(signal)
