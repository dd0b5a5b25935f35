"""Flips and shifts of pictures: drawn at random for training, and a fixed set of them for attacks."""

from collections.abc import Collection, Iterator
from itertools import product

import torch
from torch import Tensor

from leakgrid.core.recipe import Augmentation

SHIFT_SHARE = 1 / 12
"""The longest shift, as a share of the shorter side."""


def augmented(images: Tensor, kinds: Collection[Augmentation]) -> Tensor:
    """A random view of each picture, drawn from torch's global generator. Any first axes count as rows."""
    if not kinds:
        return images
    flat, reach = images.flatten(0, -4), _reach(images, kinds)
    mirrored = torch.randint(1 + ("flip" in kinds), (len(flat), 1), device=images.device).bool()
    down, right = torch.randint(-reach, reach + 1, (2, len(flat), 1), device=images.device)
    return _moved(flat, mirrored, down, right).unflatten(0, images.shape[:-3])


def view_count(kinds: Collection[Augmentation]) -> int:
    """How many views `other_views` gives."""
    return len(_other_moves(kinds))


def other_views(images: Tensor, kinds: Collection[Augmentation]) -> Iterator[Tensor]:
    """Views that training shows too, spread over its range, and the same on every call."""
    for mirrored, down, right in _other_moves(kinds):
        step = (_reach(images, kinds) + 1) // 2
        moves = torch.tensor([mirrored, down * step, right * step], device=images.device).view(3, 1, 1)
        yield _moved(images, moves[0].bool(), moves[1], moves[2])


def _other_moves(kinds: Collection[Augmentation]) -> list[tuple[int, ...]]:
    shifts = [(0, 0), *(product((-1, 1), repeat=2) if "shift" in kinds else ())]
    return [(mirrored, *shift) for mirrored in range(1 + ("flip" in kinds)) for shift in shifts][1:]


def _reach(images: Tensor, kinds: Collection[Augmentation]) -> int:
    return max(1, round(SHIFT_SHARE * min(images.shape[-2:]))) if "shift" in kinds else 0


def _moved(images: Tensor, mirrored: Tensor, down: Tensor, right: Tensor) -> Tensor:
    """Each move is shaped (rows, 1), or (1, 1) for all rows. The edge is repeated into the gap."""
    count, _, height, width = images.shape
    rows, ys, xs = (torch.arange(size, device=images.device) for size in (count, height, width))
    ys, xs = (ys - down).clamp(0, height - 1), (xs - right).clamp(0, width - 1)
    xs = torch.where(mirrored, width - 1 - xs, xs)
    return images[rows[:, None, None], :, ys[:, :, None], xs[:, None, :]].permute(0, 3, 1, 2).contiguous()
