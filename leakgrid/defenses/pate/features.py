"""Features for learning from few labels. They are fitted on public inputs alone, so they cost no privacy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.defenses.pate.image_features import describe_images
from leakgrid.training.ridge import ridge_weights
from leakgrid.utils.seeds import seeded

NEIGHBOURS = 10
DENSE_POOL = 100
"""Public rows per class from which a row's neighbours mostly share its class."""
RIDGE = 0.1
INTERCEPT = 0.3
ROWS_AT_ONCE = 256


class MainAxes:
    """Maps inputs to unit vectors along the main axes of the pool's descriptions."""

    def __init__(self, pool: Tensor, classes: int, describe: Callable[[Tensor], Tensor]) -> None:
        self._describe = describe
        described = _in_parts(describe, pool)
        self._mean = described.mean(0)
        with seeded(0, "main axes"):
            rank = min(max(100, 2 * classes), *described.shape)
            _, spreads, axes = torch.svd_lowrank(described - self._mean, rank, niter=4)
        self._axes = axes / (spreads + 1e-3 * spreads[0] + 1e-12) ** 0.2  # mild whitening

    def __call__(self, inputs: Tensor) -> Tensor:
        return _in_parts(
            lambda part: functional.normalize((self._describe(part) - self._mean) @ self._axes), inputs
        )


class PublicFeatures:
    """Places any input among the public ones, by its own description and that of its neighbourhood."""

    def __init__(self, pool: Tensor, classes: int) -> None:
        describe = describe_images if pool.ndim == 4 else _standardiser(pool)
        self._main_axes = MainAxes(pool, classes, describe)
        self._points = self._main_axes(pool)
        self._neighbours = self._nearest(self._points)
        self._surroundings = self._points[self._neighbours].mean(1)[self._neighbours].mean(1)
        self._dense = len(pool) >= DENSE_POOL * classes

    def __call__(self, inputs: Tensor) -> Tensor:
        points = self._main_axes(inputs)
        if not self._dense:
            return points
        around = functional.embedding_bag(self._nearest(points), self._surroundings)
        return torch.cat([points, functional.normalize(around)], dim=1)

    def representatives(self) -> Tensor:
        """The pool's rows, ordered so that every prefix covers it well.

        Each step takes the row that is a neighbour of the most rows, where a row counts half as much
        for every neighbour already taken.
        """
        neighbours = self._neighbours.cpu().numpy()
        gains = np.bincount(neighbours.ravel(), minlength=len(neighbours)).astype(float)
        by_neighbour = neighbours.ravel().argsort(kind="stable") // neighbours.shape[1]
        followers = np.split(by_neighbour, gains.cumsum()[:-1].astype(int))
        weights, order = np.ones(len(neighbours)), []
        for _ in neighbours:
            order.append(best := int(gains.argmax()))
            gains[best], covered = -np.inf, followers[best]
            weights[covered] /= 2
            np.subtract.at(gains, neighbours[covered], weights[covered, None])
        return torch.tensor(order)

    def _nearest(self, points: Tensor) -> Tensor:
        count = min(NEIGHBOURS, len(self._points))
        return _in_parts(lambda part: (part @ self._points.T).topk(count).indices, points)


def fit_ridge(features: Tensor, labels: Tensor, classes: int) -> Callable[[Tensor], Tensor]:
    """A ridge classifier, as a function from features to scores."""
    features = functional.pad(features, (0, 1), value=INTERCEPT)
    weights = ridge_weights(features, functional.one_hot(labels, classes).to(features.dtype), RIDGE)
    return lambda queries: torch.addmm(INTERCEPT * weights[-1], queries, weights[:-1])


def raw_features(pool: Tensor, classes: int) -> MainAxes:
    """The main axes of the inputs themselves, with no knowledge of images and no neighbourhoods."""
    return MainAxes(pool, classes, torch.nn.Flatten() if pool.ndim == 4 else _standardiser(pool))


def _standardiser(pool: Tensor) -> Callable[[Tensor], Tensor]:
    spread = pool.std(0, correction=0)
    spread = spread.where(spread > 0, 1)
    return lambda rows: rows / spread


def _in_parts(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    return torch.cat([function(part) for part in rows.split(ROWS_AT_ONCE)])
