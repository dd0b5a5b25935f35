"""Operations on batches of images, shaped (..., channels, height, width)."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional


@lru_cache(maxsize=64)
def _smoother(size: int, sigma: float, device: torch.device) -> Tensor:
    places = torch.arange(size, device=device)
    weights = (-((places[:, None] - places) ** 2) / (2 * sigma**2)).softmax(1)
    # The far tails are denormal numbers, which slow some CPUs many times over.
    return weights.where(weights > 1e-12, 0.0)


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of that many pixels."""
    if sigma == 0:
        return images
    height, width = images.shape[-2:]
    return _smoother(height, sigma, images.device) @ images @ _smoother(width, sigma, images.device).T


def smooth_noise(shape: tuple[int, ...], sigma: float, device: torch.device) -> Tensor:
    """Blurred white noise in which every pixel has unit variance."""
    rows, columns = (functional.normalize(_smoother(size, sigma, device), dim=1) for size in shape[-2:])
    return rows @ torch.randn(shape, device=device) @ columns.T


def resize(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[-2:] == (height, width):
        return images
    return functional.interpolate(images, (height, width), mode="bilinear", antialias=True)


def stretch(images: Tensor) -> Tensor:
    """Each image scaled to fill [-1, 1]. A constant image becomes -1."""
    low, high = images.amin((-3, -2, -1), keepdim=True), images.amax((-3, -2, -1), keepdim=True)
    return 2 * (images - low) / (high - low).clamp(min=1e-12) - 1
