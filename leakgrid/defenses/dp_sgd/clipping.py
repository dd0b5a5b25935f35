"""The sum of a batch's per-row gradients, each clipped, by Opacus's ghost clipping."""

import warnings

import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows
from leakgrid.core.training import row_losses


class ClippedGradients:
    """Hooks into the network until `release` is called."""

    def __init__(self, network: nn.Module, clip: float) -> None:
        from opacus.grad_sample import GradSampleModuleFastGradientClipping

        # Opacus unfolds activations, and fused optimizers read gradients, as if they were contiguous.
        network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.parameters = [p for p in network.parameters() if p.requires_grad]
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
        self._hooked.enable_hooks()
        losses = row_losses(self._hooked(batch.inputs), batch.labels)
        with warnings.catch_warnings(action="ignore"):  # Torch remarks on hooks whose inputs need no gradient.
            torch.autograd.grad(losses.sum(), self._smallest, retain_graph=True)
            factors = self._hooked.get_clipping_coef()
            self._hooked.disable_hooks()
            return list(torch.autograd.grad((factors * losses).sum(), self.parameters))

    def release(self) -> None:
        self._hooked.remove_hooks()
