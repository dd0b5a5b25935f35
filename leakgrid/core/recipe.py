"""How a network is trained."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

OptimizerName = Literal["adam", "sgd", "rmsprop"]
Schedule = Literal["constant", "cosine", "one-cycle"]
Augmentation = Literal["flip", "shift"]
AfterEpoch = Callable[[nn.Module, int], None]
"""Called with the network, in evaluation mode, and the number of epochs finished."""
WARM_UP = 0.2
"""The share of the steps over which a one-cycle schedule rises."""


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: OptimizerName = "adam"
    schedule: Schedule | Literal["linear"] = "constant"
    weight_decay: float = 0.0
    augment: tuple[Augmentation, ...] = ()
    bfloat16: bool = False
    """Train in mixed precision, where the hardware has it."""
    fixed_epochs: bool = True
    """False where the epochs are only a default, which DP-SGD may replace with its own."""
    dp_rate_factor: float = 1.0
    """Scales the learning rate that DP-SGD chooses, for weights that are not of the usual size."""

    def optimizer_for(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        parameters, rate, decay = list(parameters), self.learning_rate, self.weight_decay
        if self.optimizer == "adam":
            return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=_can_fuse(parameters))
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)
        return torch.optim.RMSprop(parameters, rate, weight_decay=decay)

    def rate_at(self, step: int, steps: int) -> float:
        """The learning rate once `step` of all `steps` are done."""
        done = step / max(steps, 1)
        factors = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "one-cycle": min((step + 1) / max(WARM_UP * steps, 1), (1 - done) / (1 - WARM_UP), 1),
        }
        return self.learning_rate * factors[self.schedule]


def _can_fuse(parameters: Iterable[Tensor]) -> bool:
    """Fused optimizers pair weights with gradients by their place in memory, so the two must lie alike."""
    return all(torch.empty_like(each, device="meta").stride() == each.stride() for each in parameters)
