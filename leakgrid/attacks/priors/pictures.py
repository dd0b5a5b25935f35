"""Random pictures from standard normal codes: the kinds, and the prior that draws one of them in a style."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.utils.images import blur

Shape = tuple[int, ...]

GRAIN = 1 / 28
"""Lengths below are in this unit of the picture's side."""
HARMONICS, POINTS = 5, 48
COARSE, FINE = 8, 14
"""Knots along a side, of the noise behind an outline and behind a texture."""
POSE_SPREAD, COLOUR_SPREAD = (0.18, 2.0, 2.0, 0.17), 0.4
POSE = len(POSE_SPREAD)
"""A turn in radians, a move down and a move across in grains, and the log of the pen's width."""


@dataclass(frozen=True)
class Kind:
    ink: Callable[[Tensor, Tensor, Shape], Tensor]
    """From codes, poses and a shape to (count, 1 or channels, height, width), from 0 to 1, with gradients."""
    numbers: int
    numbers_per_channel: int
    palettes: tuple[tuple[float, float], ...]
    """The values of ground and ink to try, the usual pair first."""
    writing: bool = False

    def code_size(self, shape: Shape) -> int:
        return self.numbers + self.numbers_per_channel * shape[0]


def _strokes(codes: Tensor, poses: Tensor, shape: Shape) -> Tensor:
    """One smooth pen stroke, two thirds of the frame high, leaning a little right. The pose moves it."""
    width, pen, slant = codes[:, :3, None].unbind(1)
    harmonics = torch.arange(1, HARMONICS + 1, device=codes.device)[:, None]
    waves = (harmonics * torch.linspace(0, math.pi, POINTS, device=codes.device)).cos() / harmonics.sqrt()
    path = codes[:, 3:].unflatten(1, (2, HARMONICS)) @ waves
    down, across = (18.6 * path / (path.amax(2, True) - path.amin(2, True))).unbind(1)
    across = across * (0.15 + 0.75 * (torch.special.ndtr(width) + 1e-6).sqrt()) - (0.12 + 0.1 * slant) * down

    cos, sin = poses[:, :1].cos(), poses[:, :1].sin()
    path = torch.stack([cos * down + sin * across, cos * across - sin * down], 1)
    lengths = (path.diff(dim=2).square().sum(1) + 1e-8).sqrt()
    path = (path[..., 1:] + path[..., :-1]) / 2
    centre = (path * lengths[:, None]).sum(2, True) / lengths.sum(1)[:, None, None]
    path = path - centre + poses[:, 1:3, None]
    pen = 0.9 * (0.15 * pen + poses[:, 3:])[..., None].exp()
    rows, columns = (
        _bell((along[..., None] - _places(side, codes.device) / GRAIN) / pen)
        for along, side in zip(path.unbind(1), shape[1:], strict=True)
    )
    return _inked(1.6 * ((rows * lengths[..., None]).mT @ columns / (math.sqrt(2 * math.pi) * pen))[:, None])


def _objects(codes: Tensor, poses: Tensor, shape: Shape) -> Tensor:
    """A solid, roughly symmetric thing in the middle of the frame: round, tall or flat."""
    aspect, size, shade, roughness = codes[:, :4, None, None, None].unbind(1)
    outline = _field(codes[:, 4 : 4 + COARSE**2], COARSE, 3, shape)
    outline = (outline + outline.flip(-1) / 2) / math.hypot(1, 1 / 2)
    down, across = ((2 * _places(side, codes.device)).square() for side in shape[1:])
    radius = down[:, None] * (1.2 * aspect).relu().exp() + across * (-1.2 * aspect).relu().exp()
    texture = _field(codes[:, 4 + COARSE**2 :], FINE, 1.5, shape)
    shade = 0.62 + 0.2 * shade + 0.12 * (roughness / 2).exp() * texture + 0.2 * _tint(codes, shape)
    return (4 * (outline + 1.7 - 2 * radius * (0.2 * size).exp())).sigmoid() * shade.clamp(0, 1)


def _textures(codes: Tensor, poses: Tensor, shape: Shape) -> Tensor:
    """Smooth noise over the whole frame, which assumes next to nothing."""
    fields = _field(codes, FINE, 1.5, shape)
    return (1.2 * fields[:, :1] + 0.7 * fields[:, 1:] + _tint(codes, shape)).sigmoid()


def _tint(codes: Tensor, shape: Shape) -> Tensor:
    """One colour for the whole picture, from the channels' own codes. A grey picture has none."""
    levels = codes[:, -shape[0] * FINE**2 :].unflatten(1, (shape[0], -1)).sum(2) / FINE
    return (levels - levels.mean(1, keepdim=True))[..., None, None]


STROKES = Kind(_strokes, 3 + 2 * HARMONICS, 0, ((-1, 1), (1, -1), (0, 1), (0, -1)), writing=True)
OBJECTS = Kind(_objects, 4 + COARSE**2, FINE**2, ((-1, 1), (1, -1)))
TEXTURES = Kind(_textures, FINE**2, FINE**2, ((-1, 1),))
KINDS = STROKES, OBJECTS, TEXTURES


def _places(side: int, device: torch.device) -> Tensor:
    """Pixel centres, with the frame running from -1/2 to 1/2."""
    return (torch.arange(side, device=device) + 0.5) / side - 0.5


def _inked(density: Tensor) -> Tensor:
    return (density - 0.15).clamp(0, 1)


def _bell(distances: Tensor) -> Tensor:
    # The far tails would be denormal numbers, which slow some CPUs many times over.
    return (-distances.square().clamp(max=40) / 2).exp()


@lru_cache(maxsize=32)
def _spreader(side: int, knots: int, grains: float, device: torch.device) -> Tensor:
    distances = _places(side, device)[:, None] - 1.1 * _places(knots, device)
    return functional.normalize(_bell(distances / (grains * GRAIN)), dim=1)


def _field(codes: Tensor, knots: int, grains: float, shape: Shape) -> Tensor:
    """Smooth noise of unit variance. Its code is as long for a large picture as for a small one."""
    rows, columns = (_spreader(side, knots, grains, codes.device) for side in shape[1:])
    return rows @ codes.unflatten(1, (-1, knots, knots)) @ columns.T


def outside_characters(images: Tensor) -> Kind:
    """Someone else's handwriting, light on dark. A code's first number picks an image; the rest bend it."""
    return replace(STROKES, ink=partial(_characters, images), numbers=5)


def _characters(images: Tensor, codes: Tensor, poses: Tensor, shape: Shape) -> Tensor:
    """Centred, brought to one size, bent a little and thickened."""
    ink = (images[(torch.special.ndtr(codes[:, 0]) * len(images)).long().clamp(max=len(images) - 1)] + 1) / 2
    ink = ink.mean(1, keepdim=True)
    centre, spread = [], []
    for profile in (ink.sum((1, 2)), ink.sum((1, 3))):
        along, weights = 2 * _places(profile.shape[1], ink.device), functional.normalize(profile, p=1)
        centre.append(weights @ along)
        spread.append((weights @ along.square() - centre[-1].square()).clamp(min=1e-4).sqrt())
    zoom = torch.stack([(spread[0] / 0.27).maximum(spread[1] / 0.5), spread[1].maximum(spread[0]) / 0.4], 1)
    bend = torch.eye(2, device=ink.device) + 0.1 * codes[:, 1:5].view(-1, 2, 2)
    affine = torch.cat([zoom[..., None] * bend, torch.stack(centre, 1)[..., None]], 2)
    grid = functional.affine_grid(affine, [len(ink), 1, *shape[1:]], align_corners=False)
    ink = blur(functional.grid_sample(ink, grid, align_corners=False), 0.7 * GRAIN * min(shape[1:]))
    return _inked(1.6 * ink / ink.amax((2, 3), True).clamp(min=1e-6))


@dataclass(frozen=True, eq=False)
class Prior:
    """A kind of picture in one style: its pose, its colours and which way up it is."""

    kind: Kind
    shape: Shape
    style: Tensor
    """The pose, then the ground's value in each channel, then the ink's."""
    turned: bool = False
    """By a quarter."""

    @classmethod
    def plain(cls, kind: Kind, shape: Shape, device: torch.device, ground: float, ink: float) -> Self:
        style = [0.0] * POSE + [ground] * shape[0] + [ink] * shape[0]
        return cls(kind, shape, torch.tensor(style, device=device))

    @property
    def code_size(self) -> int:
        return self.kind.code_size(self.shape)

    def other_way(self) -> Self:
        """Turned if this is upright, and upright if it is turned. Only the colours carry over."""
        style = torch.cat([torch.zeros_like(self.style[:POSE]), self.style[POSE:]])
        return replace(self, style=style, turned=not self.turned)

    def codes(self, count: int) -> Tensor:
        return torch.randn(count, self.code_size, device=self.style.device)

    def restylings(self, count: int) -> Tensor:
        """Random steps away from the style."""
        spread = self.style.new_tensor([*POSE_SPREAD, *[COLOUR_SPREAD] * 2 * self.shape[0]])
        return spread * torch.randn(count, len(spread), device=spread.device)

    def draw(self, codes: Tensor, styles: Tensor | None = None) -> Tensor:
        """Pictures in [-1, 1], in the prior's own style or each in another."""
        channels, height, width = self.shape
        styles = self.style[None] if styles is None else styles
        poses, grounds, inks = styles.split([POSE, channels, channels], 1)
        if self.turned:
            ink = self.kind.ink(codes, poses, (channels, width, height)).rot90(1, (2, 3))
        else:
            ink = self.kind.ink(codes, poses, self.shape)
        ground, full = (colour.clamp(-1, 1)[..., None, None] for colour in (grounds, inks))
        return ground + (full - ground) * ink
