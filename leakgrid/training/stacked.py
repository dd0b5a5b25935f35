"""Train many networks of one architecture, each on its own rows."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from leakgrid.core.data import IGNORED, Rows, task_of
from leakgrid.core.networks import has_batch_norm, is_capturable
from leakgrid.core.recipe import Recipe
from leakgrid.training.augmentation import augmented
from leakgrid.training.loop import fit, row_losses, train
from leakgrid.utils.devices import device_of, mixed_precision
from leakgrid.utils.seeds import generator, seeded


def fit_many(
    networks: Sequence[nn.Module], rows: Rows, subsets: Sequence[Tensor], recipe: Recipe, seeds: Sequence[int]
) -> None:
    """Train each network in place on the rows that its subset indexes, as `fit` would with its seed.

    A GPU stacks them, or else replays each one's steps as a CUDA graph. A CPU does not stack them, because a
    stack outgrows its caches and has slow convolutions.
    """
    on_gpu = device_of(networks[0]).type == "cuda"
    graphed = on_gpu and is_capturable(networks[0]) and task_of(rows.labels) == "classification"
    if graphed and not has_batch_norm(networks[0]):  # It would count a stack's empty places as rows.
        return fit_stacked(networks, rows, subsets, recipe, seeds)
    for network, subset, seed in zip(networks, subsets, seeds, strict=True):
        fit(network, rows[subset], recipe, seed, graphed=graphed)


def fit_stacked(
    networks: Sequence[nn.Module], rows: Rows, subsets: Sequence[Tensor], recipe: Recipe, seeds: Sequence[int]
) -> None:
    """As `fit_many`, in one batch. The networks must run under `vmap`, and in a CUDA graph."""
    device = device_of(networks[0])
    rows = rows.to(device)
    weights, buffers = stack_module_state(list(networks))
    parameters = {name: nn.Parameter(weight, weight.requires_grad) for name, weight in weights.items()}
    template = copy.deepcopy(networks[0]).train()
    forward = vmap(lambda p, b, inputs: functional_call(template, (p, b), inputs), randomness="different")
    longest, orders = max(map(len, subsets)), [generator(seed, "order") for seed in seeds]
    steps, batch_size = math.ceil(longest / recipe.batch_size), min(recipe.batch_size, longest)

    def batches(_: int) -> Sequence[Tensor]:
        # Of one shape throughout, as a CUDA graph needs; -1 marks an empty place.
        padded = torch.full((len(networks), steps * batch_size), -1)
        for row, subset, order in zip(padded, subsets, orders, strict=True):
            row[: len(subset)] = subset[torch.randperm(len(subset), generator=order)]
        return padded.to(device).split(batch_size, dim=1)

    def backward(index: Tensor) -> None:
        real, batch = index >= 0, rows[index]
        labels = batch.labels.where(real, IGNORED)
        with mixed_precision(device, recipe.bfloat16):
            logits = forward(parameters, buffers, augmented(batch.inputs, recipe.augment))
        losses = row_losses(logits.flatten(0, 1).float(), labels.flatten()).view_as(labels)
        (losses.sum(1) / real.sum(1).clamp(min=1)).sum().backward()

    stack, name, on_gpu = nn.ParameterList(parameters.values()), f"stack {list(seeds)}", device.type == "cuda"
    with seeded(seeds[0], "dropout"):
        train(stack, recipe, steps, batches, backward, resume_as=name, state=orders, graphed=on_gpu)
    for place, network in enumerate(networks):
        network.load_state_dict({k: v[place] for k, v in (parameters | buffers).items()}, strict=False)
        network.eval()
