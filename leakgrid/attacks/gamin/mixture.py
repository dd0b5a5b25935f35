"""The guided recipe's generator: for each class, a mixture of Gaussians over the codes of a prior.

A network would settle on one way to draw each class. Modes that learn apart keep many, and their mean is
nearer to the class's.
"""

import torch
from torch import Tensor

MODES = 48
FIRST_SPREAD, FIRST_LOG_DEVIATION = 0.7, -0.7


class CodeMixture:
    def __init__(self, classes: Tensor, code_size: int) -> None:
        """`classes` is shaped (members, classes of a member). Calls name a class by its place there."""
        means = FIRST_SPREAD * torch.randn(*classes.shape, MODES, code_size, device=classes.device)
        self.weights = torch.cat([means, torch.full_like(means, FIRST_LOG_DEVIATION)], -1).requires_grad_()
        self._members = torch.arange(len(classes), device=classes.device)[:, None]

    def __call__(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """A code for each of the (members, batch) places, and its mode's KL divergence from the prior."""
        means, logs = self.weights[self._members, places, torch.randint_like(places, MODES)].chunk(2, -1)
        divergence = (means.square() + (2 * logs).exp() - 1 - 2 * logs).sum(-1) / 2
        return means + logs.exp() * torch.randn_like(means), divergence
