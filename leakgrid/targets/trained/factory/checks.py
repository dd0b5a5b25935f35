"""Refuse a user's network that would make a grid's figures wrong without anything failing."""

import torch
from torch import Tensor, nn

from leakgrid.core.data import Data
from leakgrid.stats.roc import Roc
from leakgrid.training.loop import row_losses
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import seeded

SAMPLE_ROWS = 300


@torch.no_grad()
def refuse_unsaved_state(network: nn.Module, rebuilt: nn.Module, inputs: Tensor) -> None:
    """Models are stored as their state_dict. With anything else in them, another model would be attacked."""
    rebuilt.load_state_dict(network.state_dict())
    answers = []
    for each in (network, rebuilt):
        with seeded(0):
            answers.append(each.eval()(inputs))
    if not torch.allclose(answers[0], answers[1], atol=1e-5, equal_nan=True):
        raise InputError(
            "two builds with the same state_dict give different answers; "
            "register each random tensor as a persistent buffer"
        )


@torch.no_grad()
def refuse_trained(network: nn.Module, data: Data) -> None:
    """A network that starts out knowing every private row leaves the attacks no non-members."""
    private, unseen = (rows[:: 1 + len(rows) // SAMPLE_ROWS] for rows in (data.private, data.evaluation))
    rows = private + unseen
    logits, members = network.eval()(rows.inputs), torch.arange(len(rows)) < len(private)
    right = (logits.argmax(1) == rows.labels)[members].sum()
    learnt = right > private.labels.bincount().max() + 0.2 * len(private)
    if learnt and Roc(-row_losses(logits, rows.labels).nan_to_num(), members).auc().low > 0.52:
        raise InputError(
            "the network knows the private rows before it is trained; "
            "build a fresh one, and give trained weights as `weights`"
        )
