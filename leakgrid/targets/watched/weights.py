"""Find the weights, buffers and optimizer state that change between updates, and so go round the noise."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Weights:
    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._model, self._optimizer, self._outside = model, optimizer, dict[Tensor, tuple[str, int]]()
        self._known: set[int] = set()
        self.accept()

    def accept(self) -> None:
        self._known.update(map(hash, self._checksums()))

    def include(self, tensors: Iterable[Tensor], what: str) -> None:
        self._outside |= {each: (what, _checksum(each)) for each in tensors if each not in self._outside}

    def changed(self) -> str | None:
        """One that changed since the last update. Going back to an earlier checkpoint is no change."""
        return next((each[0] for each in self._checksums() if hash(each) not in self._known), None)

    def changed_outside(self) -> str | None:
        return next((what for each, (what, last) in self._outside.items() if _checksum(each) != last), None)

    def _checksums(self) -> list[tuple[str, int]]:
        named = [*self._model.named_parameters(), *self._model.named_buffers()]
        state = [
            (f"the optimizer's {key} of {name}", value)
            for name, tensor in named
            for key, value in self._optimizer.state.get(tensor, {}).items()
            if isinstance(value, Tensor) and value.any()  # It may be reset.
        ]
        return [(name, _checksum(tensor)) for name, tensor in named + state]


def _checksum(tensor: Tensor) -> int:
    """Of the bits, since a copy of a large frozen model may not fit."""
    values = tensor.detach().to_dense().flatten().contiguous()
    return int(values.view(INTEGERS[min(values.element_size(), 8)]).sum())
