"""What may be assumed of a network. The fast paths are right for some only, so the default is nothing.

A class opts in by setting one of these to True. A subclass may do anything, so it does not inherit them.

- `row_wise`: it keeps rows apart on the first axis, holds no state, and calls each of its layers once.
- `capturable`: it can also run under `vmap` and be captured in a CUDA graph.
"""

from torch import nn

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
