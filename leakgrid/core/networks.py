"""What may be assumed of a network. The fast paths are right for some only, so the default is nothing.

A class opts in by setting one of these to True. A subclass may do anything, so it does not inherit them.

- `row_wise`: it keeps rows apart on the first axis, holds no state, and calls each of its layers once.
- `capturable`: it can also run under `vmap` and be captured in a CUDA graph.
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import seeded

ROW_WISE_LAYERS = {
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout2d),
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding, nn.LSTM, nn.GRU, nn.GroupNorm, nn.LayerNorm),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
}


def declares(part: object, quality: str) -> bool:
    return vars(type(part)).get(quality) is True


def is_row_wise(network: nn.Module) -> bool:
    return all(type(part) in ROW_WISE_LAYERS or declares(part, "row_wise") for part in network.modules())


def is_capturable(network: nn.Module) -> bool:
    return declares(network, "capturable") and is_row_wise(network)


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
