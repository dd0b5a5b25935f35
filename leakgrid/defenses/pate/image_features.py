"""A fixed description of an image: histograms of its oriented gradients, after straightening it.

The histograms follow Dalal and Triggs (2005). The straightening and the constants were made for digits.
Nothing here is fitted, and no row affects another, so private images can pass through freely.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

SIDE = 28
DIRECTIONS = 16
CELLS = 9
UPRIGHT_SPREAD = (0.27, 0.42)
"""The ink's standard deviation across and down a straightened image, whose half-width is 1."""
THUMBNAIL_WEIGHT = 0.2


def describe_images(images: Tensor) -> Tensor:
    """One vector per image, of a length that depends only on the number of channels."""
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
