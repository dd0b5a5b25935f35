"""A user's network as leakgrid calls it, and the layers that DP-SGD must swap."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class OwnNetwork(nn.Module):
    """Gives logits, even where the network ends in a softmax."""

    row_wise = True

    def __init__(self, network: nn.Module, gives_probabilities: bool) -> None:
        super().__init__()
        self.network, self.gives_probabilities = network, gives_probabilities

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.network(inputs.clone())  # Its first layer may work in place.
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
