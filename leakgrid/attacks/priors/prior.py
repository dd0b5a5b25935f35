"""A kind of picture in one style: its pose, its colours and which way up it is."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from leakgrid.attacks.priors.kinds import Kind, Shape

POSE_SPREAD, COLOUR_SPREAD = (0.18, 2.0, 2.0, 0.17), 0.4
POSE = len(POSE_SPREAD)
"""A turn in radians, a move down and a move across in grains, and the log of the pen's width."""


@dataclass(frozen=True, eq=False)
class Prior:
    kind: Kind
    shape: Shape
    style: Tensor
    """The pose, then the ground's value in each channel, then the ink's."""
    turned: bool = False
    """By a quarter."""

    @classmethod
    def plain(
        cls, kind: Kind, shape: Shape, device: torch.device, ground: float = -1.0, ink: float = 1.0
    ) -> Self:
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
