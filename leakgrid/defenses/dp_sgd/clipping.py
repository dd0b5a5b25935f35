"""The sum of a batch's per-row gradients, each clipped (Abadi et al., 2016).

The guarantee rests on one fact: a row's term depends on that row and on the weights, and on no other row.
`RowByRow` makes it so for any network. Ghost clipping (Li et al., 2022) is faster, but takes it on trust,
so it gets only networks that are made of known layers. Under both, all rows of a batch get the same random
draws, such as dropout masks. Draws dealt by place would shift when a row is removed.
"""

import copy
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from operator import add

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.modules.batchnorm import _NormBase

from leakgrid.core.data import Rows
from leakgrid.core.networks import is_row_wise, refuse_differences, refuse_running_statistics
from leakgrid.defenses.dp_sgd.recurrent import unroll
from leakgrid.training.loop import row_losses
from leakgrid.utils.devices import device_of, without_cudnn_recurrence
from leakgrid.utils.seeds import seeded

TOKENS_AT_ONCE = 8192
GRADIENT_VALUES_AT_ONCE = 2**22
MOST_ROWS_AT_ONCE = 128
TRIAL_ROWS = 3
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class GhostClipping:
    """Opacus's ghost clipping. Hooks into the network until `release` is called."""

    def __init__(self, network: nn.Module, clip: float) -> None:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping

        # Opacus unfolds activations as if they were contiguous.
        network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self._undo = ExitStack()
        unroll(network, self._undo)
        self._hooked = GradSampleModuleFastGradientClipping(
            network, max_grad_norm=clip, loss_reduction="sum", use_ghost_clipping=True
        )
        self._undo.callback(self._hooked.remove_hooks)
        for layer in _dropouts(network):
            vars(layer)["forward"] = partial(_drop_alike, layer)
            self._undo.callback(delattr, layer, "forward")
        # The first backward pass only has to reach each layer, for its hook to measure the norms.
        # Asking for the smallest parameter alone spares it the weights' gradients.
        layers = ([p for p in m.parameters(recurse=False) if p.requires_grad] for m in network.modules())
        self._smallest = [min(layer, key=Tensor.numel) for layer in layers if layer]

    def __call__(self, batch: Rows) -> list[Tensor]:
        if len(batch) == 0:
            return [torch.zeros_like(parameter) for parameter in self.parameters]
        # Measuring a text row takes memory in the square of its length.
        size = max(1, TOKENS_AT_ONCE // batch.labels.shape[1]) if batch.labels.ndim > 1 else len(batch)
        totals = self._clipped_sum(batch[:size])
        for first in range(size, len(batch), size):
            for total, more in zip(totals, self._clipped_sum(batch[first : first + size]), strict=True):
                total += more
        return totals

    def _clipped_sum(self, batch: Rows) -> list[Tensor]:
        self._hooked.train().enable_hooks()
        losses = row_losses(self._hooked(batch.inputs), batch.labels)
        # Torch remarks on hooks whose inputs need no gradient.
        with warnings.catch_warnings(action="ignore"):
            torch.autograd.grad(losses.sum(), self._smallest, retain_graph=True)
            factors = self._hooked.get_clipping_coef()
            self._hooked.disable_hooks()
            return list(torch.autograd.grad((factors * losses).sum(), self.parameters))

    def release(self) -> None:
        self._undo.close()


class RowByRow:
    """Each row is a batch of its own, on a copy of the network that is then thrown away.

    So a row reaches neither another row nor the network's state, whatever layers it has.
    """

    def __init__(self, network: nn.Module, clip: float) -> None:
        self._network, self._clip = network, clip
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        values = sum(parameter.numel() for parameter in self.parameters)
        self._at_once = min(MOST_ROWS_AT_ONCE, max(1, GRADIENT_VALUES_AT_ONCE // values))

    def __call__(self, batch: Rows) -> list[Tensor]:
        _start_step(self._network, batch)
        state = copy.deepcopy(self._network.state_dict())
        with warnings.catch_warnings(action="ignore"), without_cudnn_recurrence(self._network):
            try:
                totals = self._clipped_sum(batch, self._at_once)
            except Exception:  # Torch has no one error for a network that vmap cannot take.
                if self._at_once == 1:
                    raise
                totals, self._at_once = self._clipped_sum(batch, 1), 1
        # A closure in the copy may still write to the network itself.
        refuse_differences(state, self._network.state_dict())
        return totals

    def _clipped_sum(self, batch: Rows, at_once: int) -> list[Tensor]:
        totals = [parameter.new_zeros(parameter.shape) for parameter in self.parameters]
        find = self._alone if at_once == 1 else self._together
        for first in range(0, len(batch), at_once):
            with _same_draws(batch.inputs.device):
                gradients = find(copy.deepcopy(self._network), batch[first : first + at_once])
            gradients = [each.reshape(len(each), -1) for each in gradients]
            norms = torch.stack([each.norm(dim=1) for each in gradients]).norm(dim=0)
            factors = self._clip / norms.clamp(min=self._clip)
            for total, each in zip(totals, gradients, strict=True):
                total.view(1, -1).addmm_(factors[None].to(each.dtype), each)
        return totals

    def _alone(self, network: nn.Module, row: Rows) -> list[Tensor]:
        """For each parameter, the row's gradient. A closure in the copy reaches the original parameter."""
        loss = row_losses(network(row.inputs.clone()), row.labels).sum()
        copied = [p for p in network.parameters() if p.requires_grad]
        found = torch.autograd.grad(loss, copied + self.parameters, allow_unused=True)
        parts = ([g for g in found[place :: len(copied)] if g is not None] for place in range(len(copied)))
        return [
            reduce(add, part or [torch.zeros_like(p)])[None] for p, part in zip(copied, parts, strict=True)
        ]

    def _together(self, network: nn.Module, rows: Rows) -> list[Tensor]:
        """For each parameter, every row's gradient, by vmap."""

        def loss(weights: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
            return row_losses(functional_call(network, weights, inputs[None].clone()), labels[None]).sum()

        weights = {name: p.detach() for name, p in network.named_parameters() if p.requires_grad}
        each_row = vmap(grad_and_value(loss), in_dims=(None, 0, 0), randomness="same")
        gradients, losses = each_row(weights, rows.inputs, rows.labels)
        if losses.requires_grad:
            raise NotImplementedError("the network reaches a parameter other than by its name")
        return list(gradients.values())

    def release(self) -> None:
        """There are no hooks to remove."""


def clipped_gradients(network: nn.Module, clip: float, like: Rows) -> GhostClipping | RowByRow:
    """The fastest way that is right for the network. Only the shape and type of the rows are read."""
    with seeded(0, "trial"):
        refuse_running_statistics(network, _start_step(network, like))
    tied = len(list(network.named_parameters(remove_duplicate=False))) > len(list(network.parameters()))
    parts = (*network.modules(), *network.parameters())
    hooked = any(getattr(part, hook, None) or "forward" in vars(part) for part in parts for hook in HOOKS)
    ghost = is_row_wise(network) and not (tied or hooked) and _opacus_agrees(network, like)
    return (GhostClipping if ghost else RowByRow)(network, clip)


@torch.no_grad()
def _start_step(network: nn.Module, like: Rows) -> Tensor:
    """Enter training mode, and let state such as a spectral norm's move on. Gives the blank row used.

    Layers such as BatchNorm go on using the statistics that they were built with.
    """
    for layer in network.train().modules():
        if isinstance(layer, _NormBase) and layer.track_running_stats:
            layer.eval()
    blank = like.inputs.new_zeros(1, *like.inputs.shape[1:])
    network(blank.clone())
    return blank


def _opacus_agrees(network: nn.Module, like: Rows) -> bool:
    """Known layers may have options that Opacus lacks. Initial weights could hide that, behind zeros."""
    trial, clip = copy.deepcopy(network), 1e-4  # So low that every row is clipped.
    with seeded(0, "trial"), torch.no_grad():
        for parameter in trial.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
        inputs = (2 * torch.rand(TRIAL_ROWS, *like.inputs.shape[1:])).to(like.inputs.dtype)
        rows = Rows(inputs, torch.randint(2, (TRIAL_ROWS, *like.labels.shape[1:]))).to(device_of(trial))
    for layer in _dropouts(trial):
        layer.p = 0.0
    right = RowByRow(trial, clip)(rows)
    try:
        ghost = GhostClipping(trial, clip)._clipped_sum(rows)
    except Exception:  # Opacus has no one error for a network that it cannot take.
        return False
    return all((g - r).norm() <= 2e-3 * r.norm() + 1e-6 * clip for g, r in zip(ghost, right, strict=True))


def _dropouts(network: nn.Module) -> list[nn.Dropout | nn.Dropout2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Dropout | nn.Dropout2d)]


def _drop_alike(layer: nn.Module, signal: Tensor) -> Tensor:
    return signal * type(layer).forward(layer, torch.ones_like(signal[:1]))


@contextmanager
def _same_draws(device: torch.device) -> Iterator[None]:
    """Put back every global generator that a network may draw from."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    random.setstate(python)
    np.random.set_state(numpy)
