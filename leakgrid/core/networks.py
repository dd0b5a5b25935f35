"""What may be assumed of a network. The fast paths are right for some only, so the default is nothing.

A class sets `capturable` to True if it holds no state of its own, runs under `vmap` and can be captured in a
CUDA graph. A subclass may do anything, so it does not inherit that.
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import seeded

CAPTURABLE_LAYERS = {
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout2d),
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding, nn.LSTM, nn.GRU, nn.GroupNorm, nn.LayerNorm),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    *(nn.AdaptiveMaxPool2d, nn.BatchNorm2d),
}


def declares(part: object, quality: str) -> bool:
    return vars(type(part)).get(quality) is True


def is_capturable(network: nn.Module) -> bool:
    known = (type(part) in CAPTURABLE_LAYERS or declares(part, "capturable") for part in network.modules())
    return declares(network, "capturable") and all(known)


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(part, _BatchNorm) for part in network.modules())


@torch.no_grad()
def refuse_running_statistics(network: nn.Module, inputs: Tensor) -> None:
    """A tensor that follows the data cannot be learnt through noisy gradients. The network's mode is kept."""
    states = []
    for batch in (inputs.clone(), inputs + 1):
        trial = copy.deepcopy(network)
        with seeded(0):
            trial(batch)
        states.append(dict(trial.named_buffers()) | dict(trial.named_parameters()))
    refuse_differences(*states)


def refuse_differences(state: Mapping[str, Tensor], after_other_rows: Mapping[str, Tensor]) -> None:
    for name, tensor in state.items():
        if not torch.equal(tensor.nan_to_num(), after_other_rows[name].nan_to_num()):
            raise InputError(f"{name} keeps statistics of the data, which no defense can protect")
