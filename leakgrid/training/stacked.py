"""Train many networks of one architecture, each on its own rows."""

import copy
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from leakgrid.core.data import IGNORED, Rows
from leakgrid.core.networks import is_capturable
from leakgrid.core.recipe import Recipe
from leakgrid.training.dense import fit_dense, is_dense
from leakgrid.training.loop import fit, row_losses
from leakgrid.utils.devices import GraphedStep, device_of, without_denormals
from leakgrid.utils.progress import resumable
from leakgrid.utils.seeds import generator, seeded


def fit_many(
    networks: Sequence[nn.Module],
    rows: Rows,
    subsets: Sequence[Tensor],
    recipe: Recipe,
    seeds: Sequence[int],
    *,
    bfloat16: bool = False,
) -> None:
    """Train each network in place on the rows that its subset indexes, as `fit` would with its seed.

    A GPU stacks them. A CPU does not, because a stack outgrows its caches and has slow convolutions.
    If `bfloat16`, a CPU takes the products of dense networks in bfloat16.
    """
    on_cpu = device_of(networks[0]).type == "cpu"
    if not on_cpu and is_capturable(networks[0]):
        return fit_stacked(networks, rows, subsets, recipe, seeds)
    train = partial(fit_dense, bfloat16=bfloat16) if on_cpu and is_dense(networks[0]) else fit
    for network, subset, seed in zip(networks, subsets, seeds, strict=True):
        train(network, rows[subset], recipe, seed)


def fit_stacked(
    networks: Sequence[nn.Module], rows: Rows, subsets: Sequence[Tensor], recipe: Recipe, seeds: Sequence[int]
) -> None:
    """As `fit_many`, in one batch. The networks must run under `vmap`, and in a CUDA graph."""
    device = device_of(networks[0])
    rows = rows.to(device)
    parameters, buffers = stack_module_state(list(networks))
    template = copy.deepcopy(networks[0]).train()
    forward = vmap(lambda p, b, inputs: functional_call(template, (p, b), inputs), randomness="different")
    optimizer = recipe.optimizer_for(parameters.values())
    longest = max(map(len, subsets))
    batches = math.ceil(longest / recipe.batch_size)
    scheduler = recipe.scheduler_for(optimizer, recipe.epochs * batches)
    orders = [generator(seed, "order") for seed in seeds]
    # Of one shape throughout, so that a CUDA graph can read it; -1 marks an empty place.
    index = torch.empty(len(networks), min(recipe.batch_size, longest), dtype=torch.long, device=device)

    def find_gradients() -> None:
        real, batch = index >= 0, rows[index]
        labels = batch.labels.where(real, IGNORED)
        logits = forward(parameters, buffers, batch.inputs)
        losses = row_losses(logits.flatten(0, 1), labels.flatten()).view_as(labels)
        optimizer.zero_grad()
        (losses.sum(1) / real.sum(1).clamp(min=1)).sum().backward()

    step = GraphedStep(find_gradients, device.type == "cuda")
    kept = *parameters.values(), *buffers.values(), optimizer, scheduler, *orders
    with seeded(seeds[0], "dropout"), without_denormals():
        for _ in resumable(f"stack {list(seeds)}", recipe.epochs, *kept):
            padded = torch.full((len(networks), batches * index.shape[1]), -1)
            for row, subset, order in zip(padded, subsets, orders, strict=True):
                row[: len(subset)] = subset[torch.randperm(len(subset), generator=order)]
            for places in padded.to(device).split(index.shape[1], dim=1):
                index.copy_(places)
                step()
                optimizer.step()
                scheduler.step()

    for place, network in enumerate(networks):
        network.load_state_dict({k: v[place] for k, v in (parameters | buffers).items()}, strict=False)
        network.eval()
