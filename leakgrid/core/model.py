"""The one contract through which games reach a model, whether leakgrid trained it or it was given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows, task_of
from leakgrid.core.networks import declares, is_capturable
from leakgrid.utils.devices import device_of

Predict = Callable[[Tensor], Tensor]
ASKED_TWICE = 64
CACHED_ROWS = 64
"""The feature maps of more pictures outgrow a CPU's cache, which nearly halves its speed."""


class Filter(ABC):
    """An output defense at work on one model, for one stage. It sees the rows, and may keep state.

    Attributes:
        masks_scores: Its scores look exact but are made up, and only the classes' order is true. Attacks are
            told.
    """

    masks_scores = False

    @abstractmethod
    def __call__(self, scores: Tensor, inputs: Tensor) -> Tensor:
        """Filter the model's answers.

        Args:
            scores: Class probabilities, shaped (rows, classes).
            inputs: The rows that were asked about.

        Returns:
            The answers to give in their place, in the same shape.
        """


Filters = Sequence[Filter | Predict]
"""A plain function gets the scores alone."""


class Model(ABC):
    """A model as its users meet it: class probabilities, passed through the output defenses."""

    filters: Filters
    device: torch.device | str = "cpu"
    """That of its output defenses."""
    capturable = False
    """Whether a query may be captured in a CUDA graph."""

    @abstractmethod
    def probabilities(self, inputs: Tensor) -> Tensor:
        """Before the output defenses, shaped (rows, classes). A regressor gives its values instead."""

    @property
    @abstractmethod
    def network(self) -> nn.Module:
        """What a white-box attacker holds: a torch module that gives logits."""

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.defended(self.probabilities(inputs), inputs)

    def defended(self, scores: Tensor, inputs: Tensor) -> Tensor:
        for apply in self.filters:
            scores = apply(scores, inputs) if isinstance(apply, Filter) else apply(scores)
        return scores

    def on_own_rows(self, inputs: Any) -> Tensor:
        """For rows in the form of `Data.table`."""
        return in_batches(self, torch.tensor(inputs, dtype=torch.float32, device=self.device))

    @property
    def masks_scores(self) -> bool:
        return any(isinstance(apply, Filter) and apply.masks_scores for apply in self.filters)

    def whole_answer(self, inputs: Tensor) -> Tensor:
        """All that a user gets back. Logits say more than the probabilities that follow from them."""
        return self(inputs)

    def is_randomised(self, inputs: Tensor) -> bool:
        """Whether its output defenses answer the same rows in two ways."""
        rows = inputs[:ASKED_TWICE]
        return bool(self.filters) and not torch.allclose(self(rows), self(rows), atol=1e-5)

    def accuracy(self, rows: Rows) -> float:
        """With several labels a row, the share of all of them that is right."""
        return hits(in_batches(self, rows.inputs).cpu(), rows.labels).mean().item()


def hits(scores: Tensor, labels: Tensor) -> Tensor:
    """How right each row's answer is, from 0 to 1."""
    if task_of(labels) == "multi-label":
        return ((scores > 0.5) == labels).double().mean(1)
    # Rounding makes ties, and a tie must not favour whichever class comes first.
    winners = scores == scores.amax(1, keepdim=True)
    return winners.gather(1, labels[:, None])[:, 0].double() / winners.sum(1)


class Served(Model):
    """A network that leakgrid built."""

    def __init__(self, network: nn.Module, filters: Filters = ()) -> None:
        self._network, self.filters = network.eval().requires_grad_(False), filters
        self.device = device_of(network)
        self._convolves = any(isinstance(layer, nn.Conv2d) for layer in network.modules())
        defenses = (getattr(apply, "__self__", apply) for apply in filters)
        self.capturable = is_capturable(network) and all(declares(each, "capturable") for each in defenses)

    @property
    def network(self) -> nn.Module:
        return self._network

    def probabilities(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device)
        if self._convolves and not inputs.is_cuda:
            return torch.cat([self._network(part) for part in inputs.split(CACHED_ROWS)]).float().softmax(-1)
        return self._network(inputs).float().softmax(-1)


@torch.no_grad()
def in_batches(predict: Predict, inputs: Tensor) -> Tensor:
    """Predict in pieces whose activations stay small, whatever the size of one input."""
    values = 2**24 if inputs.is_cuda else 2**18
    pieces = inputs.split(max(1, values // prod(inputs.shape[1:])))
    return predict(pieces[0]) if len(pieces) == 1 else torch.cat([predict(piece) for piece in pieces])
