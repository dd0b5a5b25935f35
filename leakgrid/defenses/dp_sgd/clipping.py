"""The sum of a batch's per-row gradients, each clipped, by Opacus's ghost clipping."""

import copy
import warnings

import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows
from leakgrid.core.language import LanguageModel
from leakgrid.core.training import device_of, row_losses
from leakgrid.defenses.dp_sgd.recurrent import unroll

_TOKENS_AT_ONCE = 8192


class ClippedGradients:
    """Hooks into the network until `release` is called."""

    def __init__(self, network: nn.Module, clip: float) -> None:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping

        # Opacus unfolds activations, and fused optimizers read gradients, as if they were contiguous.
        network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self._restore = unroll(network)
        self._hooked = GradSampleModuleFastGradientClipping(
            network.train(), max_grad_norm=clip, loss_reduction="sum", use_ghost_clipping=True
        )
        # The first backward pass only has to reach each layer, for its hook to measure the norms.
        # Asking for the smallest parameter alone spares it the weights' gradients.
        layers = ([p for p in m.parameters(recurse=False) if p.requires_grad] for m in network.modules())
        self._smallest = [min(layer, key=Tensor.numel) for layer in layers if layer]

    def __call__(self, batch: Rows) -> list[Tensor]:
        if len(batch) == 0:
            return [torch.zeros_like(parameter) for parameter in self.parameters]
        # Measuring a text row takes memory in the square of its length.
        size = max(1, _TOKENS_AT_ONCE // batch.labels.shape[1]) if batch.labels.ndim > 1 else len(batch)
        totals = self._clipped_sum(batch[:size])
        for first in range(size, len(batch), size):
            for total, more in zip(totals, self._clipped_sum(batch[first : first + size]), strict=True):
                total += more
        return totals

    def _clipped_sum(self, batch: Rows) -> list[Tensor]:
        self._hooked.enable_hooks()
        losses = row_losses(self._hooked(batch.inputs), batch.labels)
        with warnings.catch_warnings(
            action="ignore"
        ):  # Torch remarks on hooks whose inputs need no gradient.
            torch.autograd.grad(losses.sum(), self._smallest, retain_graph=True)
            factors = self._hooked.get_clipping_coef()
            self._hooked.disable_hooks()
            return list(torch.autograd.grad((factors * losses).sum(), self.parameters))

    def release(self) -> None:
        self._hooked.remove_hooks()
        self._restore()


class RowByRow:
    """The same sum by one backward pass a row, which is slow but right for any network."""

    def __init__(self, network: nn.Module, clip: float) -> None:
        self._network, self._clip = network, clip
        self.parameters = [p for p in network.parameters() if p.requires_grad]

    def __call__(self, batch: Rows) -> list[Tensor]:
        totals = [torch.zeros_like(parameter) for parameter in self.parameters]
        for place in range(len(batch)):
            row = batch[place : place + 1]
            loss = row_losses(self._network(row.inputs), row.labels).sum()
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
            factor = self._clip / norm.clamp(min=self._clip)
            for total, gradient in zip(totals, gradients, strict=True):
                total.addcmul_(gradient, factor)
        return totals

    def release(self) -> None:
        """There are no hooks to remove."""


def clipped_gradients(network: nn.Module, clip: float) -> ClippedGradients | RowByRow:
    # Pretrained language models tie weights and broadcast positions, and ghost clipping allows neither.
    pretrained = isinstance(network, LanguageModel) and not network.vocabulary.by_character
    return (RowByRow if pretrained or not _ghost_is_right(network) else ClippedGradients)(network, clip)


def _ghost_is_right(network: nn.Module) -> bool:
    """A user's network may reuse a layer or reorder its rows, and wrong norms would void the guarantee."""
    if (inputs := getattr(network, "trial_inputs", None)) is None:
        return True
    trial, clip = copy.deepcopy(network).train(), 1e-4  # So low that every row is clipped.
    for layer in trial.modules():
        if "Dropout" in type(layer).__name__:
            layer.p = 0.0  # type: ignore[assignment]
    rows = Rows(inputs, torch.arange(len(inputs)) % 2).to(device_of(trial))
    right = torch.cat([part.flatten() for part in RowByRow(trial, clip)(rows)])
    try:
        ghost = torch.cat([part.flatten() for part in ClippedGradients(trial, clip)(rows)])
    except Exception:  # Opacus has no one error for a network that it cannot take.
        return False
    return bool((ghost - right).norm() <= 2e-3 * right.norm())
