"""Srivastava et al., "Dropout: A Simple Way to Prevent Neural Networks from Overfitting" (2014)."""

from dataclasses import replace
from typing import Any

from pydantic import Field
from torch import nn
from torch.nn import functional

from leakgrid.core.defense import Job
from leakgrid.defenses.plain import Plain

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase, nn.Embedding)


class Dropout(Plain):
    """Zero hidden units at random during training (Srivastava et al., 2014). Gives no formal guarantee.

    A network that has dropout layers gets this rate in them. Any other drops the inputs of every weighted
    layer after the first, or of its only one.
    """

    name = "dropout"
    headline = ("rate",)

    rate: float = Field(0.2, gt=0, lt=1, description="The chance that a unit is dropped.")

    def adjust(self, job: Job) -> Job:
        return replace(job, build=lambda: self._equip(job.build()))

    def _equip(self, network: nn.Module) -> nn.Module:
        if own := [layer for layer in network.modules() if isinstance(layer, nn.Dropout)]:
            for dropout in own:
                dropout.p = self.rate
            return network
        # Hooks leave the weights' names alone, so the weights load into the plain network.
        layers = [layer for layer in network.modules() if isinstance(layer, _WEIGHTED)]
        if not layers:
            raise TypeError("the network has no linear, convolutional or recurrent layer to add dropout to")
        for layer in layers[1:] or layers:
            layer.register_forward_pre_hook(self._drop)
        return network

    def _drop(self, layer: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        signal, *others = arguments
        if not signal.is_floating_point():
            return arguments
        return functional.dropout(signal, self.rate, layer.training), *others
