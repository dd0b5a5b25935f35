"""One weight's gradient for each row of a batch, in the form that is cheapest to measure and to add up.

A layer's gradient for a row is a sum of outer products, one for each place at which the layer is applied.
With few places, its norm is found without forming it (Li et al., 2022). The norm and the sum come from the
same numbers, so one backward pass serves both (Bu et al., 2023).

Gradients are flat, with a weight's second axis last, which is the order in which a convolution is fastest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import torch
from torch import Tensor

ROUNDING = 100
"""More than a long dot product errs by, in units of the last place."""


@dataclass(frozen=True)
class Dense:
    values: Tensor
    """Shaped (rows, values of the weight)."""

    @classmethod
    def of(cls, gradients: Tensor) -> "Dense":
        """From gradients that are shaped as the weight, with the rows first."""
        gradients = gradients.to_dense()
        return cls(
            (gradients.movedim(2, -1) if gradients.ndim > 2 else gradients).reshape(len(gradients), -1)
        )

    def dense(self) -> Tensor:
        return self.values

    def size(self) -> int:
        return self.values.numel()

    def squared_norms(self) -> Tensor:
        return self.values.norm(dim=1).square()

    def weighted_sum(self, factors: Tensor) -> Tensor:
        return factors @ self.values


@dataclass(frozen=True)
class Outer:
    """Of a linear layer or a convolution. Both tensors are shaped (rows, places, features)."""

    outputs: Tensor
    inputs: Tensor

    def dense(self) -> Tensor:
        return (self.outputs.mT @ self.inputs).flatten(1)

    def size(self) -> int:
        return self.outputs.numel() + self.inputs.numel()

    def squared_norms(self) -> Tensor:
        if self.inputs.shape[1] == 1:
            return (self.outputs.norm(dim=(1, 2)) * self.inputs.norm(dim=(1, 2))).square()
        return _squared_norms(_gram(self.outputs), _gram(self.inputs))

    def weighted_sum(self, factors: Tensor) -> Tensor:
        outputs = (self.outputs * factors[:, None, None]).flatten(0, 1)
        return (outputs.T @ self.inputs.flatten(0, 1)).flatten()

    @property
    def is_cheaper_dense(self) -> bool:
        (_, places, outputs), inputs = self.outputs.shape, self.inputs.shape[2]
        return places > 1 and places * (inputs + outputs) > inputs * outputs / 2


@dataclass(frozen=True)
class Lookup:
    """Of an embedding with so many `entries`. `tokens` is shaped (rows, places)."""

    outputs: Tensor
    tokens: Tensor
    entries: int

    def dense(self) -> Tensor:
        rows, _, width = self.outputs.shape
        places = self.tokens[..., None].expand_as(self.outputs)
        tables = self.outputs.new_zeros(rows, self.entries, width)
        return tables.scatter_add_(1, places, self.outputs).flatten(1)

    def size(self) -> int:
        return self.outputs.numel()

    def squared_norms(self) -> Tensor:
        return _squared_norms(_gram(self.outputs), self.tokens[:, :, None] == self.tokens[:, None])

    def weighted_sum(self, factors: Tensor) -> Tensor:
        outputs = (self.outputs * factors[:, None, None]).flatten(0, 1)
        table = outputs.new_zeros(self.entries, outputs.shape[1])
        return table.index_add_(0, self.tokens.flatten(), outputs).flatten()


RowGradients = Dense | Outer | Lookup


def combined(uses: Sequence[RowGradients]) -> RowGradients:
    """The gradient of a weight that was used in all these ways. Their norms would not add up to its norm."""
    first, *others = uses
    if others or (isinstance(first, Outer) and first.is_cheaper_dense):
        return Dense(reduce(add, (use.dense() for use in uses)))
    return first


def shaped_as(weight: Tensor, flat: Tensor) -> Tensor:
    return flat.view_as(weight.movedim(1, -1)).movedim(-1, 1) if weight.ndim > 2 else flat.view_as(weight)


def _squared_norms(outputs: Tensor, inputs: Tensor) -> Tensor:
    """From two Gram matrices, and never too low: large terms may cancel, and leave only their rounding."""
    products = outputs * inputs
    uncancelled = products.diagonal(dim1=1, dim2=2).sqrt().sum(1).square()
    return products.sum((1, 2)).abs() + ROUNDING * torch.finfo(products.dtype).eps * uncancelled


def _gram(vectors: Tensor) -> Tensor:
    return vectors @ vectors.mT
