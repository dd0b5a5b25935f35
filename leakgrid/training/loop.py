"""The one training loop, `train`, and its commonest use, `fit`.

The loop owns the epochs, the optimizer, the schedule, resuming and CUDA graphs. A caller says how batches
are drawn, and how a batch gives gradients, which includes augmenting it. A parameter that gets no gradient,
such as a frozen one, stays as it is.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import IGNORED, Rows, task_of
from leakgrid.core.networks import has_batch_norm
from leakgrid.core.recipe import AfterEpoch, Recipe
from leakgrid.training.augmentation import augmented
from leakgrid.utils.devices import GraphedStep, device_of, mixed_precision, without_denormals
from leakgrid.utils.progress import resumable
from leakgrid.utils.seeds import generator, seeded

Batch = TypeVar("Batch")
Loss = Callable[[Tensor, Tensor, int], Tensor]
"""From a batch's logits and labels, and the epoch, to the number to minimise."""


def train(
    network: nn.Module,
    recipe: Recipe,
    steps_per_epoch: int,
    batches: Callable[[int], Iterable[Batch]],
    backward: Callable[[Batch], object],
    *,
    seed: int | None = None,
    after_epoch: AfterEpoch | None = None,
    resume_as: str | None = None,
    state: Iterable[object] = (),
    graphed: bool = False,
) -> None:
    """Train the network in place, and leave it in evaluation mode.

    Args:
        network: Holds the parameters.
        recipe: Gives the epochs, the optimizer and the learning rates.
        steps_per_epoch: How many batches an epoch has.
        batches: From an epoch, counted from 0, to its batches.
        backward: Fills the parameters' `grad` from one batch.
        seed: Seeds torch's global generators anew for each epoch. Without it, they run on.
        after_epoch: Called with the network and the number of epochs finished.
        resume_as: A name to save progress under. Without it, an interrupted training starts again.
        state: What else must be saved, such as the generator that `batches` draws from.
        graphed: Replay `backward` as a CUDA graph. Batches must then be tensors.
    """
    optimizer = recipe.optimizer_for(network.parameters())

    def find_gradients(batch: Batch) -> None:
        optimizer.zero_grad(set_to_none=not graphed)  # A graph writes to the tensors that it captured.
        backward(batch)

    run_backward = GraphedStep(find_gradients, graphed)
    epochs: Iterable[int] = range(recipe.epochs)
    if resume_as:
        epochs = resumable(f"train {resume_as}", recipe.epochs, network, optimizer, *state)
    for epoch in epochs:
        network.train()
        with nullcontext() if seed is None else seeded(seed, "dropout", epoch), without_denormals():
            for step, batch in enumerate(batches(epoch), epoch * steps_per_epoch):
                optimizer.param_groups[0]["lr"] = recipe.rate_at(step, recipe.epochs * steps_per_epoch)
                run_backward(batch)
                optimizer.step()
        if after_epoch:
            after_epoch(network.eval(), epoch + 1)
    network.eval()


def row_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy per row. A text row averages over its positions, padding counting as zero.

    Values are held to their squared error instead.
    """
    if task_of(labels) == "regression":
        return (logits - labels).square().mean(1)
    if task_of(labels) == "multi-label":
        losses = functional.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="none")
        return losses.mean(1)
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
    graphed: bool = False,
) -> None:
    """Train the network in place on shuffled batches of the rows, and leave it in evaluation mode.

    Args:
        network: It is trained on the device where it lies.
        rows: The training rows.
        recipe: The epochs, batch size, optimizer, schedule and augmentation, such as `job.recipe`.
        seed: Decides the order of the rows, and random layers such as dropout.
        after_epoch: Called with the network and the number of epochs finished, such as `job.after_epoch`.
        loss: From a batch's logits and labels, and the epoch counted from 0, to the number to minimise.
        graphed: Replay the steps as a CUDA graph. Neither the network nor the loss may then read a value
            back, or follow the epoch.
    """
    device = device_of(network)
    rows, order = rows.to(device), generator(seed, "order")
    # BatchNorm cannot take a last batch of one row, so the epoch's first row joins it.
    lone = len(rows) % recipe.batch_size == 1 and has_batch_norm(network)
    epoch = 0

    def batches(begun: int) -> Iterable[Tensor]:
        nonlocal epoch
        epoch, shuffled = begun, torch.randperm(len(rows), generator=order).to(device)
        return torch.cat([shuffled, shuffled[: int(lone)]]).split(recipe.batch_size)

    def backward(index: Tensor) -> None:
        batch = rows[index]
        with mixed_precision(device, recipe.bfloat16):
            logits = network(augmented(batch.inputs, recipe.augment))
        loss(logits.float() if recipe.bfloat16 else logits, batch.labels, epoch).backward()

    train(
        network,
        recipe,
        math.ceil(len(rows) / recipe.batch_size),
        batches,
        backward,
        seed=seed,
        after_epoch=after_epoch,
        resume_as=f"fit {seed}",
        state=[order, after_epoch],
        graphed=graphed,
    )


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """A copy of the network's weights on the CPU. Weights that diverged must never be audited."""
    weights = {key: value.detach().cpu().clone() for key, value in network.state_dict().items()}
    if not all(value.isfinite().all() for value in weights.values()):
        raise FloatingPointError("training diverged: some weights are NaN or infinite")
    return weights
