"""The ways round the clipping: weights that change between updates, and a model that mixes its rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Weights:
    """Every parameter and buffer of the model, and the other tensors that the rows may reach."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._outside = model, dict[Tensor, tuple[str, int]]()
        self._known: set[int] = set()
        self.accept()

    def accept(self) -> None:
        self._last = self._checksums()
        self._known.add(hash(tuple(self._last.items())))

    def include(self, tensors: Iterable[Tensor], what: str) -> None:
        self._outside |= {each: (what, _checksum(each)) for each in tensors if each not in self._outside}

    def changed(self) -> str | None:
        """One that changed since the last update. Going back to an earlier checkpoint is no change."""
        now = self._checksums()
        if hash(tuple(now.items())) in self._known:
            return None
        return next((name for name, value in now.items() if value != self._last.get(name)), None)

    def changed_outside(self) -> str | None:
        return next((what for each, (what, last) in self._outside.items() if _checksum(each) != last), None)

    def _checksums(self) -> dict[str, int]:
        named = (*self._model.named_parameters(), *self._model.named_buffers())
        return {name: _checksum(tensor) for name, tensor in named}


def _checksum(tensor: Tensor) -> int:
    """Of the bits, since a copy of a large frozen model may not fit."""
    values = tensor.detach().to_dense().flatten().contiguous()
    return int(values.view(INTEGERS[min(values.element_size(), 8)]).sum())


def mixes_rows(model: nn.Module, inputs: tuple[Sequence[Any], dict[str, Any]], dim: int) -> bool:
    """Whether the outputs for one half of a batch change when the other half is replaced."""
    leaves, structure = tree_flatten(inputs)
    place = next((i for i, each in enumerate(leaves) if isinstance(each, Tensor) and each.ndim > dim), None)
    if place is None or (rows := leaves[place].shape[dim]) < 4:
        return False
    batch, half = leaves[place], rows // 2

    def outputs(order: Tensor) -> Tensor:
        leaves[place] = batch.index_select(dim, order.to(batch.device))
        arguments, keywords = tree_unflatten(leaves, structure)
        devices = [] if batch.is_cpu else [batch.device]
        with torch.random.fork_rng(devices, device_type=batch.device.type):
            found = tree_leaves(model.forward(*arguments, **keywords))
        for each in found:
            if isinstance(each, Tensor) and each.shape.count(rows) == 1:
                return each.narrow(each.shape.index(rows), half, rows - half).float()
        return torch.zeros(1)

    order = torch.arange(rows)
    first, again, other = outputs(order), outputs(order), outputs(order.clamp(min=half))
    # A model that draws from a generator of its own differs from itself, and shows nothing here.
    return first.equal(again) and bool((other - first).abs().max() > 1e-3 * first.abs().max())
