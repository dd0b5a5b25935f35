"""Features for learning from few labels. They are fitted on public inputs alone, so they cost no privacy."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.training.ridge import ridge_weights
from leakgrid.utils.seeds import seeded

NEIGHBOURS = 10
DENSE_POOL = 100
"""Public rows per class from which a row's neighbours mostly share its class."""
RIDGE = 0.1
INTERCEPT = 0.3
ROWS_AT_ONCE = 256
SIDE = 28
DIRECTIONS = 16
CELLS = 9
UPRIGHT_SPREAD = (0.27, 0.42)
"""The ink's standard deviation across and down a straightened image, whose half-width is 1."""
THUMBNAIL_WEIGHT = 0.2


class MainAxes:
    """Maps inputs to unit vectors along the main axes of the pool's descriptions, or of its raw values."""

    def __init__(self, pool: Tensor, classes: int, raw: bool = True) -> None:
        describe_images = torch.nn.Flatten() if raw else _describe_images
        self._describe = describe_images if pool.ndim == 4 else _standardiser(pool)
        described = in_parts(self._describe, pool)
        self._mean = described.mean(0)
        with seeded(0, "main axes"):
            rank = min(max(100, 2 * classes), *described.shape)
            _, spreads, axes = torch.svd_lowrank(described - self._mean, rank, niter=4)
        self._axes = axes / (spreads + 1e-3 * spreads[0] + 1e-12) ** 0.2  # mild whitening

    def __call__(self, inputs: Tensor) -> Tensor:
        return in_parts(
            lambda part: functional.normalize((self._describe(part) - self._mean) @ self._axes), inputs
        )


class PublicFeatures:
    """Places any input among the public ones, by its own description and that of its neighbourhood."""

    def __init__(self, pool: Tensor, classes: int) -> None:
        self._main_axes = MainAxes(pool, classes, raw=False)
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
        return in_parts(lambda part: (part @ self._points.T).topk(count).indices, points)


def fit_ridge(features: Tensor, labels: Tensor, classes: int) -> Callable[[Tensor], Tensor]:
    """A ridge classifier, as a function from features to scores."""
    features = functional.pad(features, (0, 1), value=INTERCEPT)
    weights = ridge_weights(features, functional.one_hot(labels, classes).to(features.dtype), RIDGE)
    return lambda queries: torch.addmm(INTERCEPT * weights[-1], queries, weights[:-1])


def _standardiser(pool: Tensor) -> Callable[[Tensor], Tensor]:
    spread = pool.std(0, correction=0)
    spread = spread.where(spread > 0, 1)
    return lambda rows: rows / spread


def in_parts(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    return torch.cat([function(part) for part in rows.split(ROWS_AT_ONCE)])


def _describe_images(images: Tensor) -> Tensor:
    """Histograms of oriented gradients (Dalal and Triggs, 2005), of each image once it is straightened.

    The straightening and the constants were made for digits. Nothing is fitted, and no row affects another,
    so private images can pass through freely. A vector's length depends only on the number of channels.
    """
    grey = functional.adaptive_avg_pool2d(images.mean(1, keepdim=True), SIDE)
    # The thumbnail keeps what the histograms drop: colour and position.
    thumbnail = functional.adaptive_avg_pool2d(images, 4).flatten(1)
    thumbnail = thumbnail * THUMBNAIL_WEIGHT / math.sqrt(thumbnail.shape[1])
    return torch.cat([_histograms(_straighten(grey)), thumbnail], dim=1)


def _straighten(grey: Tensor) -> Tensor:
    """Centre the ink, take out its slant, and bring it most of the way to a standard size."""
    background = grey[:, 0, [0, -1]].flatten(1).median(1).values
    ink = (grey[:, 0] - background[:, None, None]).abs() + 1e-6
    ink = ink / ink.sum((1, 2), keepdim=True)
    across = _centres(SIDE, grey.device) * 2 - 1
    down = across[:, None]

    def mean(values: Tensor) -> Tensor:
        return (ink * values).sum((1, 2))

    x, y, pixel = mean(across), mean(down), 1 / SIDE**2
    variance_y = mean(down**2) - y**2 + pixel
    slant = (mean(across * down) - x * y) / variance_y
    variance_x = mean(across**2) - x**2 - slant**2 * variance_y + pixel
    height = variance_y.sqrt() / UPRIGHT_SPREAD[1]
    width = (variance_x.sqrt() / UPRIGHT_SPREAD[0]) ** 0.7 * height**0.3
    affine = torch.stack([width, slant * height, x, torch.zeros_like(x), height, y], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(grey.shape), align_corners=False)
    return functional.grid_sample(grey, grid, padding_mode="border", align_corners=False)


def _histograms(grey: Tensor) -> Tensor:
    sobel = grey.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    padded = functional.pad(grey, (1, 1, 1, 1), mode="replicate")
    gradient = functional.conv2d(padded, torch.stack([sobel, sobel.T])[:, None]).flatten(2)
    strength = gradient.square().sum(1, keepdim=True).sqrt()
    angles = torch.arange(DIRECTIONS, device=grey.device) * 2 * math.pi / DIRECTIONS
    cosines = torch.stack([angles.cos(), angles.sin()], dim=1) @ (gradient / (strength + 1e-6))
    # A high power of the cosine shares each gradient softly among the nearest directions.
    shares = cosines.clamp_(min=0.05).square_().square_().square_().square_()
    energy = (shares * strength).unflatten(2, (SIDE, SIDE))
    offsets = (_centres(SIDE, grey.device) - _centres(CELLS, grey.device)[:, None]) * CELLS
    window = (-((offsets / 0.6) ** 2) / 2).exp().clamp(min=1e-8)  # denormal numbers are slow
    return functional.normalize((window @ (energy @ window.T)).flatten(1).sqrt())


def _centres(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) + 0.5) / count
