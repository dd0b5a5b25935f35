"""Kinds of random picture. Each gives (count, channels, height, width) in [-1, 1]."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.core.images import blur, smooth_noise

Shape = tuple[int, ...]

GRAIN = 1 / 28
"""Lengths below are in this unit of the picture's side."""
HARMONICS, POINTS = 5, 64
CODE = 4 + 2 * HARMONICS
"""A written character is decided by this many standard normal numbers. The first names an outside image."""


def strokes(codes: Tensor, shape: Shape) -> Tensor:
    """One smooth pen stroke, light on dark: centred, two thirds of the frame high, leaning a little right."""
    _, width, pen, lean = codes[:, :4, None].unbind(1)
    harmonics = torch.arange(1, HARMONICS + 1, device=codes.device)[:, None]
    waves = (harmonics * torch.linspace(0, math.pi, POINTS, device=codes.device)).cos() / harmonics.sqrt()
    path = codes[:, 4:].unflatten(1, (2, HARMONICS)) @ waves
    down, across = (18.6 * path / (path.amax(2, True) - path.amin(2, True))).unbind(1)
    across = across * (0.15 + 0.75 * torch.special.ndtr(width).sqrt()) - (0.12 + 0.1 * lean) * down

    path = torch.stack([down, across], 1)
    lengths = torch.gradient(path, dim=2)[0].norm(dim=1)
    path = path - (path * lengths[:, None]).sum(2, True) / lengths.sum(1)[:, None, None]
    pen = 0.9 * (0.15 * pen[..., None]).exp()
    rows, columns = (
        (-((along[..., None] - _places(side, codes.device) / GRAIN) / pen).square().clamp(max=40) / 2).exp()
        for along, side in zip(path.unbind(1), shape[1:], strict=True)
    )
    density = (rows * lengths[..., None]).mT @ columns / (math.sqrt(2 * math.pi) * pen)
    return _inked(1.6 * density[:, None], shape)


def outside_characters(images: Tensor, codes: Tensor, shape: Shape) -> Tensor:
    """Someone else's characters, light on dark: centred, brought to one size, bent a little and thickened."""
    ink = (images[(torch.special.ndtr(codes[:, 0]) * len(images)).long().clamp(max=len(images) - 1)] + 1) / 2
    ink = ink.mean(1, keepdim=True)
    centre, spread = [], []
    for profile in (ink.sum((1, 2)), ink.sum((1, 3))):
        places, weights = 2 * _places(profile.shape[1], ink.device), functional.normalize(profile, p=1)
        centre.append(weights @ places)
        spread.append((weights @ places.square() - centre[-1].square()).clamp(min=1e-4).sqrt())
    zoom = torch.stack([(spread[0] / 0.27).maximum(spread[1] / 0.5), spread[1].maximum(spread[0]) / 0.4], 1)
    bend = torch.eye(2, device=ink.device) + 0.1 * codes[:, 1:5].view(-1, 2, 2)
    affine = torch.cat([zoom[..., None] * bend, torch.stack(centre, 1)[..., None]], 2)
    grid = functional.affine_grid(affine, [len(ink), 1, *shape[1:]], align_corners=False)
    ink = blur(functional.grid_sample(ink, grid, align_corners=False), 0.7 * GRAIN * min(shape[1:]))
    return _inked(1.6 * ink / ink.amax((2, 3), True).clamp(min=1e-6), shape)


def objects(count: int, shape: Shape, device: torch.device) -> Tensor:
    """A solid, roughly symmetric thing in the middle of a dark frame."""
    outline = _field((count, 1, *shape[1:]), 3, device)
    outline = (outline + outline.flip(-1) / 2) / math.hypot(1, 1 / 2)
    radius = 4 * (_places(shape[1], device)[:, None].square() + _places(shape[2], device).square())
    shade = 0.62 + 0.15 * torch.randn(count, shape[0], 1, 1, device=device)
    shade = shade + 0.1 * _field((count, *shape), 1.5, device)
    return 2 * (4 * (outline + 1.2 - 2 * radius)).sigmoid() * shade.clamp(0, 1) - 1


def textures(count: int, shape: Shape, device: torch.device) -> Tensor:
    """Smooth noise over the whole frame, which assumes next to nothing."""
    brightness, colour = (_field((count, channels, *shape[1:]), 1.5, device) for channels in (1, shape[0]))
    return (0.6 * brightness + 0.35 * colour).tanh()


def _places(side: int, device: torch.device) -> Tensor:
    """Pixel centres, with the frame running from -1/2 to 1/2."""
    return (torch.arange(side, device=device) + 0.5) / side - 0.5


def _field(shape: Shape, grains: float, device: torch.device) -> Tensor:
    return smooth_noise(shape, grains * GRAIN * min(shape[-2:]), device)


def _inked(density: Tensor, shape: Shape) -> Tensor:
    return (2 * (density - 0.15).clamp(0, 1) - 1).expand(-1, *shape)
