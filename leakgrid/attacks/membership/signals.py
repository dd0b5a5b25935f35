"""What an attacker measures of a model on one row."""

import torch
from torch import Tensor


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The log-odds of each row's true class. It orders rows as the loss does, but does not saturate."""
    scores = scores.double()
    own = labels.to(scores.device)[:, None]
    tiny = torch.finfo(torch.float64).tiny
    return (scores.gather(1, own)[:, 0] + tiny).log() - (scores.scatter(1, own, 0.0).sum(1) + tiny).log()
