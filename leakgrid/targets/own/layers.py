"""Make a user's network one that every defense can train."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid.core.errors import InputError


class OwnNetwork(nn.Module):
    """Gives logits, even where the network ends in a softmax.

    Stacked training and ghost clipping are right for some networks only. `trial_inputs` tells them that
    this one is unknown, and gives them rows to try it on.
    """

    def __init__(self, network: nn.Module, gives_probabilities: bool, trial_inputs: Tensor) -> None:
        super().__init__()
        self.network, self.gives_probabilities, self.trial_inputs = network, gives_probabilities, trial_inputs

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.network(inputs)
        return (scores + torch.finfo(scores.dtype).tiny).log() if self.gives_probabilities else scores


def swap_layers(network: nn.Module) -> list[str]:
    """Replace what DP-SGD cannot train, and say what was done."""
    swaps = []
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        kind = type(layer).__name__
        if isinstance(layer, _BatchNorm):
            # One group, because a group of a single value would normalise it away.
            network.set_submodule(name, nn.GroupNorm(1, layer.num_features, layer.eps, layer.affine))
            swaps.append(f"{name}: {kind} became GroupNorm")
        elif getattr(layer, "inplace", False) is True:
            layer.inplace = False  # type: ignore[assignment]
            swaps.append(f"{name}: {kind} no longer works in place")
    return swaps


def refuse_running_statistics(network: nn.Module, inputs: Tensor) -> None:
    """A buffer that follows the data would carry private rows past DP-SGD's noise."""
    buffers = []
    for batch in (inputs, inputs + 1):
        trial = copy.deepcopy(network).train()
        torch.manual_seed(0)
        with torch.no_grad():
            trial(batch)
        buffers.append(dict(trial.named_buffers()))
    for name, buffer in buffers[0].items():
        if not torch.equal(buffer, buffers[1][name]):
            raise InputError(f"the buffer {name} keeps statistics of the data, which no defense can protect")
