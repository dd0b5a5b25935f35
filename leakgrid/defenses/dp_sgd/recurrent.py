"""Recurrent layers in a form that ghost clipping can measure.

Opacus's own stand-ins make a gradient for each row at each time step, which is several times slower. Here
each weight is used once, by a linear layer over the whole sequence, and only the state goes step by step.
"""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Unrolled(nn.Module):
    """Stands in for a one-layer LSTM or GRU: the same parameters, outputs and gradients."""

    def __init__(self, fused: nn.RNNBase) -> None:
        super().__init__()
        self._fused = fused.forward  # A method, so that Opacus does not find the layer behind it.
        self._is_lstm = isinstance(fused, nn.LSTM)
        self.from_input = _linear(fused.weight_ih_l0, fused.bias_ih_l0)
        self.from_hidden = _linear(fused.weight_hh_l0, fused.bias_hh_l0)

    def forward(self, signal: Tensor, before: Any = None) -> tuple[Tensor, Any]:
        if not torch.is_grad_enabled():
            return self._fused(signal, before)
        with torch.no_grad():
            outputs, _ = self._fused(signal, before)
        if before is None:
            hidden = cell = torch.zeros_like(outputs[:, 0])
        else:
            hidden, cell = (part[0] for part in (before if self._is_lstm else (before, before)))
        earlier = torch.cat([hidden.detach()[:, None], outputs[:, :-1]], dim=1)
        weight, steps = self.from_hidden.weight.detach(), []
        from_input, from_hidden = self.from_input(signal), self.from_hidden(earlier)
        for new, old in zip(from_input.unbind(1), from_hidden.unbind(1), strict=True):
            # Adds zero, but lets the gradient reach the step before.
            old = old + functional.linear(hidden - hidden.detach(), weight)
            if self._is_lstm:
                hidden, cell = _lstm_step(new + old, cell)
            else:
                hidden = _gru_step(new, old, hidden)
            steps.append(hidden)
        return torch.stack(steps, dim=1), (hidden[None], cell[None]) if self._is_lstm else hidden[None]


def unroll(network: nn.Module, undo: ExitStack) -> None:
    """Swap in the stand-ins, until `undo` is closed."""
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.LSTM | nn.GRU) and _is_plain(layer):
                setattr(parent, name, Unrolled(layer))
                undo.callback(setattr, parent, name, layer)


def _is_plain(layer: nn.RNNBase) -> bool:
    special = layer.num_layers != 1 or layer.bidirectional or layer.proj_size
    return layer.batch_first and layer.bias and not special


def _linear(weight: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = weight, bias
    return layer


def _lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, show = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru_step(new: Tensor, old: Tensor, hidden: Tensor) -> Tensor:
    new_reset, new_keep, new_value = new.chunk(3, dim=1)
    old_reset, old_keep, old_value = old.chunk(3, dim=1)
    candidate = (new_value + (new_reset + old_reset).sigmoid() * old_value).tanh()
    return torch.lerp(candidate, hidden, (new_keep + old_keep).sigmoid())
