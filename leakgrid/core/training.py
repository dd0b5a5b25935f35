"""The one training loop, for classifiers and text models alike."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.lr_scheduler import LambdaLR

from leakgrid.core.data import IGNORED, Rows, task_of
from leakgrid.core.devices import without_denormals
from leakgrid.core.progress import resumable
from leakgrid.core.seeds import generator, seeded

OptimizerName = Literal["adam", "sgd", "rmsprop"]
Schedule = Literal["constant", "cosine"]
AfterEpoch = Callable[[nn.Module, int], None]
"""Called with the network, in evaluation mode, and the number of epochs finished."""
Loss = Callable[[Tensor, Tensor, int], Tensor]
"""From a batch's logits and labels, and the epoch, to the number to minimise."""


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: OptimizerName = "adam"
    schedule: Schedule = "constant"
    weight_decay: float = 0.0

    def optimizer_for(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        parameters, rate, decay = list(parameters), self.learning_rate, self.weight_decay
        if self.optimizer == "adam":
            return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=can_fuse(parameters))
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)
        return torch.optim.RMSprop(parameters, rate, weight_decay=decay)

    def rate_factor(self, progress: float) -> float:
        """What the learning rate is multiplied by when that fraction of the training is done."""
        return 1.0 if self.schedule == "constant" else (1 + math.cos(math.pi * progress)) / 2

    def scheduler_for(self, optimizer: torch.optim.Optimizer, steps: int) -> LambdaLR:
        return LambdaLR(optimizer, lambda step: self.rate_factor(step / max(steps, 1)))


def can_fuse(parameters: Iterable[Tensor]) -> bool:
    """Fused optimizers pair weights with gradients by their place in memory, so the two must lie alike."""
    return all(torch.empty_like(each, device="meta").stride() == each.stride() for each in parameters)


def row_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy per row. A text row averages over its positions, padding counting as zero.

    Values are held to their squared error instead.
    """
    if task_of(labels) == "regression":
        return (logits - labels).square().mean(1)
    if task_of(labels) == "multi-label":
        return functional.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="none").mean(
            1
        )
    losses = functional.cross_entropy(
        logits.flatten(0, -2), labels.flatten(), ignore_index=IGNORED, reduction="none"
    ).view_as(labels)
    return losses.flatten(1).mean(1) if losses.ndim > 1 else losses


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def fit(
    network: nn.Module,
    rows: Rows,
    recipe: Recipe,
    seed: int,
    after_epoch: AfterEpoch | None = None,
    *,
    loss: Loss = lambda logits, labels, _: row_losses(logits, labels).mean(),
) -> None:
    """Train the network in place, and leave it in evaluation mode."""
    device = device_of(network)
    rows, order = rows.to(device), generator(seed, "order")
    optimizer = recipe.optimizer_for(network.parameters())
    scheduler = recipe.scheduler_for(optimizer, recipe.epochs * math.ceil(len(rows) / recipe.batch_size))
    # BatchNorm cannot take a last batch of one row, so the epoch's first row joins it.
    lone = len(rows) % recipe.batch_size == 1 and any(isinstance(m, _BatchNorm) for m in network.modules())
    for epoch in resumable(f"fit {seed}", recipe.epochs, network, optimizer, scheduler, order, after_epoch):
        network.train()
        with seeded(seed, "dropout", epoch), without_denormals():
            shuffled = torch.randperm(len(rows), generator=order).to(device)
            for index in torch.cat([shuffled, shuffled[: int(lone)]]).split(recipe.batch_size):
                batch = rows[index]
                optimizer.zero_grad()
                loss(network(batch.inputs), batch.labels, epoch).backward()
                optimizer.step()
                scheduler.step()
        if after_epoch:
            after_epoch(network.eval(), epoch + 1)
    network.eval()


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """A copy of the network's weights on the CPU. Weights that diverged must never be audited."""
    weights = {key: value.detach().cpu().clone() for key, value in network.state_dict().items()}
    if not all(value.isfinite().all() for value in weights.values()):
        raise FloatingPointError("training diverged: some weights are NaN or infinite")
    return weights
