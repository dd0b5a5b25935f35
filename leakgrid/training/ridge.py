"""Ridge regression, and a quick learner for an attacker's side problems that is built on it."""

import torch
from torch import Tensor

UNITS, MOST_FEATURES = 256, 512
PENALTIES = 10.0 ** torch.arange(-1.0, 4.5, 0.5)


def solve_ridge(gram: Tensor, right_side: Tensor, penalty: float) -> Tensor:
    """The solution of (gram + penalty * I) x = right_side, where `gram` is of features or is a kernel."""
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    factor = torch.linalg.cholesky(gram + penalty * identity)
    return torch.cholesky_solve(right_side.reshape(len(gram), -1), factor).reshape(right_side.shape)


def ridge_weights(features: Tensor, wanted: Tensor, penalty: float) -> Tensor:
    """The weights of a ridge regression with no intercept.

    >>> ridge_weights(torch.ones(3, 1), torch.tensor([1.0, 2.0, 5.0]), penalty=1).tolist()
    [2.0]
    """
    return solve_ridge(features.T @ features, features.T @ wanted, penalty)


def expanded(features: Tensor) -> Tensor:
    """The features beside random ReLU units of them, so that a linear fit can bend."""
    values = features.float().nan_to_num(0, 0, 0)
    values = values[:, (values != values[0]).any(0)]
    if values.shape[1] == 0:
        return torch.zeros(len(values), 1)
    values = values - values.mean(0)
    values = (values / (values.std(0) + 0.5 * values.std(0).median() + 1e-12)).clamp(-5, 5)
    if values.shape[1] > MOST_FEATURES:
        values = values @ torch.randn(values.shape[1], MOST_FEATURES) / MOST_FEATURES**0.5
    # Each unit reads about three features, as a path through a tree does.
    weights = torch.randn(values.shape[1], UNITS) * (torch.rand(values.shape[1], UNITS) * values.shape[1] < 3)
    return torch.cat([values, torch.addmm(torch.randn(UNITS), values, weights / 2).relu_()], 1)


def left_out_fit(features: Tensor, wanted: Tensor, new: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """What a fit to all the other rows predicts for each row, and what the whole fit does for `new` rows.

    The penalty is the one that predicts left-out rows best. One eigendecomposition serves all penalties.

    >>> x = torch.arange(20.0)[:, None]
    >>> left_out_fit(x, 2 * x.double(), torch.tensor([[30.0]]))[1].round().item()
    60.0
    """
    centre, level = features.mean(0), wanted.mean(0)
    design = features - centre
    spreads, directions = torch.linalg.eigh((design.T @ design).double())
    turned = design @ directions.to(design)
    gains = (1 / (spreads.clamp(min=0)[:, None] + PENALTIES)).to(design)
    leverages = (turned.square() @ gains + 1 / len(design)).clamp(max=0.999)
    centred = (wanted - level).to(design)
    pull = turned.T @ centred

    def errors(place: int) -> Tensor:
        return (centred - turned @ (gains[:, place, None] * pull)) / (1 - leverages[:, place, None])

    best = min(range(len(PENALTIES)), key=lambda place: errors(place).square().sum().item())
    weights = directions.to(design) @ (gains[:, best, None] * pull)
    return wanted - errors(best), (features[:0] if new is None else new) @ weights - centre @ weights + level
