"""What an attacker measures of a model on one row."""

import torch
from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.model import Predict, in_batches

COARSE_SHARE = 0.02
"""Answers are coarse when more rows than this get exactly 0 for their class, or for all the others."""
BISECTIONS = 7
MARGIN_PER_DISTANCE = 20
"""About what a network's margin loses on the way to another class's mean."""
FLOOR = 1e-30


def margins(scores: Tensor, labels: Tensor, floor: float = 1e-300) -> Tensor:
    """The log-odds of each row's true class. It orders rows as the loss does, but does not saturate."""
    own, others = _split(scores, labels)
    return (own + floor).log() - (others + floor).log()


def class_means(rows: Rows) -> tuple[Tensor, Tensor]:
    """The mean input of each class that occurs, and each row's place among those."""
    _, places, counts = rows.labels.unique(return_inverse=True, return_counts=True)
    flat = rows.inputs.flatten(1)
    sums = flat.new_zeros(len(counts), flat.shape[1]).index_add_(0, places, flat)
    return (sums / counts[:, None]).unflatten(1, rows.inputs.shape[1:]), places


class Gauge:
    """Measures models on fixed rows, in the way that the target's answers allow.

    Rounded scores and bare labels hide the margin, but not the decision boundary: how far a row lies
    from it stands in (Choquette-Choo et al., 2021).
    """

    def __init__(self, rows: Rows, target: Predict, may_alter: bool) -> None:
        self._rows, self._target = rows, target
        self._answers = target(rows.inputs)
        coarse = (torch.minimum(*_split(self._answers, rows.labels)) == 0).double().mean() > COARSE_SHARE
        smallest = self._answers.where(self._answers > 0, 1.0).min().item()
        # An exact zero must not count for more than the finest step that the answers show.
        self._floor = max(smallest / 2, FLOOR) if coarse else FLOOR
        self._searches = may_alter and bool(coarse)
        if self._searches:
            self._means, self._own = class_means(rows)
            distances = torch.cdist(rows.inputs.flatten(1), self._means.flatten(1))
            self._rival = distances.scatter_(1, self._own[:, None], torch.inf).argmin(1)

    def __call__(self, model: Predict, inputs: Tensor | None = None) -> Tensor:
        """(rows, signals) on the rows, or on altered copies of them. The last signal is the finest."""
        known = inputs is None and model is self._target
        inputs = self._rows.inputs if inputs is None else inputs
        answers = self._answers if known else in_batches(model, inputs)
        signals = [margins(answers, self._rows.labels, self._floor)]
        if self._searches:
            signals.append(MARGIN_PER_DISTANCE * self._boundary(model, inputs, self._wins(answers)))
        return torch.stack(signals, 1).cpu()

    def _wins(self, answers: Tensor) -> Tensor:
        own = answers.gather(1, self._rows.labels.to(answers.device)[:, None])[:, 0]
        return ((own == answers.amax(1)) & (own > 0)).to(self._rows.labels.device)

    def _boundary(self, model: Predict, inputs: Tensor, right: Tensor) -> Tensor:
        """The share of the way to the nearest other class at which the label changes.

        A row that is classified wrongly walks to its own class instead, and its share is negative.
        """
        path = self._means[self._rival.where(right, self._own)] - inputs
        share = torch.full_like(right, 0.5, dtype=inputs.dtype)
        for step in range(BISECTIONS):
            moved = torch.addcmul(inputs, share.view(-1, *[1] * (inputs.ndim - 1)), path)
            unchanged = self._wins(in_batches(model, moved)) == right
            share += torch.where(unchanged, 1.0, -1.0) / 2 ** (step + 2)
        return share.where(right, -share).double().to(self._answers.device)


def _split(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores, own = scores.double(), labels.to(scores.device)[:, None]
    return scores.gather(1, own)[:, 0], scores.scatter(1, own, 0.0).sum(1)
