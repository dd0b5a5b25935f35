"""Inversion with a public prior: the eigenfaces (Turk and Pentland, 1991) of other people's pictures."""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints
from leakgrid.training.ridge import ridge_weights

MOST_PICTURES, BATCH = 400, 1024
SHIFT = 1 / 24
"""Of a picture's shorter side."""
QUERY_CONTRAST, PICTURE_CONTRAST = 2.5, 1.2
"""As multiples of the public pictures'. Bold queries let every class win now and then."""
COARSE_SHARE, COARSE_FLOOR = 0.05, 0.05


class Eigen(SelectiveInversion):
    """Ask about random mixtures of public pictures' principal components, and regress the scores on them."""

    name = "eigen"
    needs_auxiliary_images = True
    knowledge: ClassVar[str] = "STRONGER ATTACKER, holds public pictures of other people"

    queries: int = Field(2000, gt=0, le=10**6, description="Rows sent to the model, all classes together.")
    components: int = Field(150, ge=1, le=2000, description="The most principal components to use.")

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        assert challenge.outside_images is not None
        pictures = _varied(challenge.outside_images).flatten(1)
        mean = pictures.mean(0)
        _, sizes, directions = torch.pca_lowrank(pictures, min(self.components, *pictures.shape), niter=3)
        spread = (pictures - mean).std()
        # The root gives fine detail, which tells people apart, more weight than it has in real pictures.
        basis = (directions * sizes.sqrt()).T

        def drawn(offsets: Tensor, contrast: float) -> Tensor:
            offsets = offsets * contrast * spread / offsets.std(1, keepdim=True).clamp(min=1e-12)
            return (mean + offsets).clamp(-1, 1).unflatten(1, challenge.shape)

        mixes = torch.randn(self.queries, len(basis), device=challenge.device)
        answers, snapshots = [], {}
        for start, end in pairwise([0, *checkpoints(self.queries, earliest=30)]):
            answers += [oracle(drawn(part @ basis, QUERY_CONTRAST)) for part in mixes[start:end].split(BATCH)]
            scores = torch.cat(answers).float().clamp(min=0)
            # Scores that a defense has cut to zero give noisy slopes, so the prior then counts for more.
            coarse = (scores == 0).float().mean() > COARSE_SHARE
            slopes = _slopes(mixes[:end], (scores + (COARSE_FLOOR if coarse else 1e-30)).log())
            snapshots[end] = drawn(slopes @ (basis if coarse else directions.T), PICTURE_CONTRAST)
        return Inverted(snapshots)


def _varied(pictures: Tensor) -> Tensor:
    """With mirrored and shifted copies, so that a few people span many faces."""
    pictures = pictures[torch.randperm(len(pictures))[:MOST_PICTURES]]
    height, width = pictures.shape[-2:]
    step = max(1, round(SHIFT * min(height, width)))
    padded = functional.pad(torch.cat([pictures, pictures.flip(-1)]), [step] * 4, mode="replicate")
    corners = [(step, step), (0, step), (2 * step, step), (step, 0), (step, 2 * step)]
    return torch.cat([padded[..., top : top + height, left : left + width] for top, left in corners])


def _slopes(mixes: Tensor, logs: Tensor) -> Tensor:
    """(classes, components): a ridge regression of each class's centred log-score on the mixtures."""
    logs, mixes = logs - logs.mean(1, keepdim=True), mixes - mixes.mean(0)
    return ridge_weights(mixes, logs - logs[:1], penalty=mixes.shape[1]).T
