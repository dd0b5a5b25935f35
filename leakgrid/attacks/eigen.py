"""Inversion with a public prior: the eigenfaces (Turk and Pentland, 1991) of other people's pictures."""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints

MOST_PICTURES, BATCH = 400, 1024
SHIFT = 1 / 24
"""Of a picture's shorter side."""
FLATTENING = 0.5
"""The components' deviations are raised to this power, since fine detail tells people apart."""
CONTRAST = 1.2
COARSE_SHARE, COARSE_FLOOR = 0.05, 0.05


class Eigen(SelectiveInversion):
    """Ask about random mixtures of public pictures' principal components, and regress the scores on them."""

    name: ClassVar[str] = "eigen"
    needs_strangers: ClassVar[bool] = True

    queries: int = Field(2000, gt=0, le=10**6, description="Rows sent to the model, all classes together.")
    components: int = Field(150, ge=1, le=2000, description="The most principal components to use.")

    @property
    def knowledge(self) -> str:
        return "STRONGER ATTACKER, holds public pictures of other people"

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        assert challenge.outside_images is not None
        pictures = _varied(challenge.outside_images).flatten(1)
        mean = pictures.mean(0)
        _, sizes, directions = torch.pca_lowrank(pictures, min(self.components, *pictures.shape), niter=3)
        spread = (pictures - mean).std()
        basis = (directions * sizes**FLATTENING).T
        basis *= spread / basis.square().sum(0).mean().sqrt().clamp(min=1e-12)

        def drawn(offsets: Tensor) -> Tensor:
            return (mean + offsets).clamp(-1, 1).unflatten(1, challenge.shape)

        mixes = torch.randn(self.queries, len(basis), device=challenge.device)
        answers, snapshots = [], {}
        for start, end in pairwise([0, *checkpoints(self.queries, earliest=30)]):
            answers += [oracle(drawn(part @ basis)) for part in mixes[start:end].split(BATCH)]
            offsets = _slopes(mixes[:end], torch.cat(answers)) @ basis
            lengths = offsets.std(1, keepdim=True).clamp(min=1e-12)
            snapshots[end] = drawn(CONTRAST * spread * offsets / lengths)
        return Inverted(snapshots)


def _varied(pictures: Tensor) -> Tensor:
    """With mirrored and shifted copies, so that a few people span many faces."""
    pictures = pictures[torch.randperm(len(pictures))[:MOST_PICTURES]]
    height, width = pictures.shape[-2:]
    step = max(1, round(SHIFT * min(height, width)))
    padded = functional.pad(torch.cat([pictures, pictures.flip(-1)]), [step] * 4, mode="replicate")
    corners = [(step, step), (0, step), (2 * step, step), (step, 0), (step, 2 * step)]
    return torch.cat([padded[..., top : top + height, left : left + width] for top, left in corners])


def _slopes(mixes: Tensor, answers: Tensor) -> Tensor:
    """(classes, components): a ridge regression of each class's centred log-score on the mixtures."""
    # Where an output defense has cut scores to zero, the logarithm must not make much of it.
    floor = COARSE_FLOOR if (answers == 0).float().mean() > COARSE_SHARE else 1e-30
    logs = (answers.float().clamp(min=0) + floor).log()
    logs, mixes = logs - logs.mean(1, keepdim=True), mixes - mixes.mean(0)
    ridge = mixes.shape[1] * torch.eye(mixes.shape[1], device=mixes.device)
    return torch.linalg.solve(mixes.T @ mixes + ridge, mixes.T @ (logs - logs[:1])).T
