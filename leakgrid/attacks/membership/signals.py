"""What an attacker measures of a model on one row."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from leakgrid.core.data import Rows, task_of
from leakgrid.core.margins import margins, residuals, true_and_false
from leakgrid.core.model import Predict, in_batches
from leakgrid.core.recipe import Augmentation
from leakgrid.training.augmentation import other_views
from leakgrid.utils.error_scale import fit_error_scale, on_error_scale

COARSE_SHARE = 0.02
"""Answers are coarse when more rows than this get exactly 0 for their class, or for all the others."""
BISECTIONS = 7
MARGIN_PER_DISTANCE = 20
"""About what a network's margin loses on the way to another class's mean."""
MARGIN_PER_RANK = 10
FLOOR = 1e-30


def class_means(rows: Rows, typical: Rows | None = None) -> tuple[Tensor, Tensor]:
    """The mean input of each class that occurs, and each row's place among those.

    Classes that the `typical` rows have take their means from those.
    """
    if typical is not None:
        means, _ = class_means(typical + rows[~torch.isin(rows.labels, typical.labels)])
        return means, torch.searchsorted(torch.cat([typical.labels, rows.labels]).unique(), rows.labels)
    _, places, counts = rows.labels.unique(return_inverse=True, return_counts=True)
    flat = rows.inputs.flatten(1)
    sums = flat.new_zeros(len(counts), flat.shape[1]).index_add_(0, places, flat)
    return (sums / counts[:, None]).unflatten(1, rows.inputs.shape[1:]), places


class SignalReader:
    """Measures models on fixed rows, in the way that the target's answers allow.

    Rounded scores and bare labels hide the margin, but not the decision boundary: how far a row lies
    from it stands in (Choquette-Choo et al., 2021). So it does for `masked` scores, beside the class's rank.
    """

    def __init__(
        self, rows: Rows, target: Predict, may_alter: bool, masked: bool = False, typical: Rows | None = None
    ) -> None:
        self._rows, self._inputs, self._target = rows, rows.inputs, target
        self.alters = may_alter and self._inputs.is_floating_point()
        """Tokens have no values in between."""
        self.answers, self.labels, self._scale = target(self._inputs), rows.labels, None
        """A regressor's are on the scale that evens its errors out."""
        task, coarse = task_of(rows.labels), False
        if task == "regression":
            self._scale = fit_error_scale(self.answers, rows.labels)
            self.answers = on_error_scale(self.answers, self._scale)
            self.labels = on_error_scale(rows.labels, self._scale)
        else:
            zeros = torch.minimum(*true_and_false(self.answers, rows.labels)) == 0
            coarse = bool(zeros.double().mean() > COARSE_SHARE)
        smallest = self.answers.where(self.answers > 0, 1.0).min().item()
        # An exact zero must not count for more than the finest step that the answers show.
        self.floor = max(smallest / 2, FLOOR) if coarse else FLOOR
        self._masked = masked
        self._searches = self.alters and (coarse or masked) and task == "classification"
        # The distance's sign says all that a bare label does, and two values fit no Gaussian.
        self._distance_alone = self._searches and smallest == 1
        if self._searches:
            self._means, self._own = class_means(rows, typical)
            distances = torch.cdist(self._inputs.flatten(1), self._means.flatten(1))
            self._rival = distances.scatter_(1, self._own[:, None], torch.inf).argmin(1)

    def __call__(self, model: Predict, inputs: Tensor | None = None) -> Tensor:
        """(rows, signals) on the rows, or on altered copies of them. The last signal is the finest."""
        known = inputs is None and model is self._target
        inputs = self._inputs if inputs is None else inputs
        answers = self.answers if known else self._ask(model, inputs)
        signals = [] if self._distance_alone else [margins(answers, self.labels, self.floor)]
        if self._masked:
            rank = (answers >= answers.gather(1, self.labels.to(answers.device)[:, None])).sum(1)
            signals.append(MARGIN_PER_RANK * (0.5 - rank.clamp(min=1).double().log2()))
        if self._searches:
            signals.append(MARGIN_PER_DISTANCE * self._boundary(model, inputs, self._wins(answers)))
        return torch.stack(signals, 1).cpu()

    def of_each(self, models: Sequence[Predict], inputs: Tensor | None = None) -> Tensor:
        """(models, rows, signals)"""
        return torch.stack([self(model, inputs) for model in models])

    def over_other_views(self, models: Sequence[Predict], augment: Collection[Augmentation]) -> Tensor:
        """The mean of `of_each` over the flips and shifts, on which a model that augments was trained too."""
        return torch.stack([self.of_each(models, view) for view in other_views(self._inputs, augment)]).mean(
            0
        )

    def by_output(self, model: Predict) -> Tensor:
        """(rows, outputs): the residual of each value, or the margin of each of several labels."""
        answers = self.answers if model is self._target else self._ask(model, self._inputs)
        if task_of(self._rows.labels) == "regression":
            return residuals(answers, self.labels).cpu()
        own, others = true_and_false(answers, self._rows.labels)
        return ((own + self.floor).log() - (others + self.floor).log()).cpu()

    def _ask(self, model: Predict, inputs: Tensor) -> Tensor:
        answers = in_batches(model, inputs)
        return answers if self._scale is None else on_error_scale(answers, self._scale)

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
        return share.where(right, -share).double().to(self.answers.device)
