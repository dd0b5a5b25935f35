"""Train a stack of dense layers on a CPU with its gradients written out, as `fit` would.

Autograd's bookkeeping and fresh buffers cost such a network about as much as its products do.
"""

import math
from itertools import cycle

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from leakgrid.core.data import Rows
from leakgrid.core.networks import is_capturable
from leakgrid.core.recipe import Recipe
from leakgrid.utils.devices import without_denormals
from leakgrid.utils.progress import resumable
from leakgrid.utils.seeds import generator

Layer = tuple[Tensor, Tensor]
"""A weight and a bias."""


def is_dense(network: nn.Module) -> bool:
    """Whether it is built in, and has linear layers with a ReLU between each two and nothing else."""
    kinds = [type(layer) for layer in network.children() if type(layer) is not nn.Flatten]
    alternate = all(kind is due for kind, due in zip(kinds, cycle((nn.Linear, nn.ReLU))))
    return is_capturable(network) and alternate and len(kinds) % 2 == 1


@torch.no_grad()
def fit_dense(network: nn.Module, rows: Rows, recipe: Recipe, seed: int, *, bfloat16: bool = False) -> None:
    """If `bfloat16`, products are taken in bfloat16. The weights stay in float32."""
    weights = parameters_to_vector(network.parameters())
    weights.grad = torch.zeros_like(weights)
    dtype = torch.bfloat16 if bfloat16 else weights.dtype
    working, slopes = weights.to(dtype), weights.grad.to(dtype)
    layers, gradients = _layers(working, network), _layers(slopes, network)
    inputs, order = rows.inputs.flatten(1).to(dtype), generator(seed, "order")
    optimizer = recipe.optimizer_for([weights])
    scheduler = recipe.scheduler_for(optimizer, recipe.epochs * math.ceil(len(rows) / recipe.batch_size))
    with without_denormals():
        for _ in resumable(f"dense {seed}", recipe.epochs, weights, optimizer, scheduler, order):
            for index in torch.randperm(len(rows), generator=order).split(recipe.batch_size):
                working.copy_(weights)  # In float32 these copies do nothing.
                _find_gradients(layers, gradients, inputs.index_select(0, index), rows.labels[index])
                weights.grad.copy_(slopes)
                optimizer.step()
                scheduler.step()
    vector_to_parameters(weights, network.parameters())
    network.eval()


def _layers(vector: Tensor, network: nn.Module) -> list[Layer]:
    shapes = [parameter.shape for parameter in network.parameters()]
    views = list(map(Tensor.view, vector.split([shape.numel() for shape in shapes]), shapes))
    return list(zip(views[::2], views[1::2], strict=True))


def _find_gradients(layers: list[Layer], gradients: list[Layer], inputs: Tensor, labels: Tensor) -> None:
    """Of the mean cross-entropy."""
    seen = [inputs]
    for weight, bias in layers[:-1]:
        seen.append(torch.addmm(bias, seen[-1], weight.T).relu_())
    error = torch.addmm(layers[-1][1], seen[-1], layers[-1][0].T).softmax(1, dtype=torch.float32)
    error = error.scatter_(1, labels[:, None], -1, reduce="add").div_(len(labels)).to(inputs.dtype)
    for place in reversed(range(len(layers))):
        torch.mm(error.T, seen[place], out=gradients[place][0])
        torch.sum(error, 0, out=gradients[place][1])
        if place:
            error = (error @ layers[place][0]).mul_(seen[place].sign_())
