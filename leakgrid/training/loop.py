"""The one training loop, for classifiers and text models alike."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid.core.data import IGNORED, Rows, task_of
from leakgrid.core.recipe import AfterEpoch, Recipe
from leakgrid.utils.devices import device_of, without_denormals
from leakgrid.utils.progress import resumable
from leakgrid.utils.seeds import generator, seeded

Loss = Callable[[Tensor, Tensor, int], Tensor]
"""From a batch's logits and labels, and the epoch, to the number to minimise."""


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
