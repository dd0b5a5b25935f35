"""A kind of picture made from someone else's handwritten characters."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.priors import kinds
from leakgrid.utils.images import blur


def outside_characters(images: Tensor) -> kinds.Kind:
    """The images are light on dark. A code's first number names one of them, and the others bend it."""
    return replace(kinds.STROKES, ink=partial(_characters, images), numbers=5)


def _characters(images: Tensor, codes: Tensor, poses: Tensor, shape: kinds.Shape) -> Tensor:
    """Centred, brought to one size, bent a little and thickened."""
    ink = (images[(torch.special.ndtr(codes[:, 0]) * len(images)).long().clamp(max=len(images) - 1)] + 1) / 2
    ink = ink.mean(1, keepdim=True)
    centre, spread = [], []
    for profile in (ink.sum((1, 2)), ink.sum((1, 3))):
        places, weights = 2 * kinds.places(profile.shape[1], ink.device), functional.normalize(profile, p=1)
        centre.append(weights @ places)
        spread.append((weights @ places.square() - centre[-1].square()).clamp(min=1e-4).sqrt())
    zoom = torch.stack([(spread[0] / 0.27).maximum(spread[1] / 0.5), spread[1].maximum(spread[0]) / 0.4], 1)
    bend = torch.eye(2, device=ink.device) + 0.1 * codes[:, 1:5].view(-1, 2, 2)
    affine = torch.cat([zoom[..., None] * bend, torch.stack(centre, 1)[..., None]], 2)
    grid = functional.affine_grid(affine, [len(ink), 1, *shape[1:]], align_corners=False)
    ink = blur(functional.grid_sample(ink, grid, align_corners=False), 0.7 * kinds.GRAIN * min(shape[1:]))
    return kinds.inked(1.6 * ink / ink.amax((2, 3), True).clamp(min=1e-6))
