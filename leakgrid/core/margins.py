"""How well an answer fits a row's label, on a scale that does not saturate. Higher is better."""

from torch import Tensor

from leakgrid.core.data import task_of

EXACT = 1e-12
"""A squared error, in deviations of the target, below which single precision shows nothing."""


def margins(scores: Tensor, labels: Tensor, floor: float = 1e-300) -> Tensor:
    """The log-odds of each row's true class or set of labels, or minus the logarithm of its squared error.

    >>> import torch
    >>> margins(torch.tensor([[0.2, 0.8], [0.5, 0.5]]), torch.tensor([1, 0])).exp().round().tolist()
    [4.0, 1.0]
    """
    if task_of(labels) == "regression":
        return -(residuals(scores, labels).square().mean(1) + EXACT).log()
    own, others = true_and_false(scores, labels)
    if task_of(labels) == "multi-label":
        # The chance of any mistake, summed by the first label that is wrong, which keeps small ones exact.
        right = (own + floor).log().cumsum(1)
        return right[:, -1] - (right - (own + floor).log() + (others + floor).log()).logsumexp(1)
    return (own + floor).log() - (others + floor).log()


def true_and_false(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The probability of the truth and of all else: for each row, or for each of its several labels."""
    scores, labels = scores.double(), labels.to(scores.device)
    if task_of(labels) == "multi-label":
        return scores.where(labels, 1 - scores), scores.where(~labels, 1 - scores)
    return scores.gather(1, labels[:, None])[:, 0], scores.scatter(1, labels[:, None], 0.0).sum(1)


def residuals(values: Tensor, targets: Tensor) -> Tensor:
    """Shaped (rows, outputs), in deviations of each target."""
    targets = targets.to(values.device)
    return (values.double() - targets) / targets.std(0).clamp(min=1e-300)
