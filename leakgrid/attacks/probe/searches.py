"""Two ways to turn a model's answers into one picture per class. Every answer informs every class."""

from math import prod

import torch
from torch import Tensor

from leakgrid.attacks.priors.kinds import GRAIN
from leakgrid.attacks.priors.prior import Prior
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.utils.images import blur

PIXELS_AT_ONCE = 2**19
SOFTENING = 0.25
"""Scores are raised to this power, so that the runners-up have their say."""
FEWEST_KEPT, MOST_KEPT, QUERIES_PER_KEPT = 12, 400, 12
STEP = 0.6
BLUR = 0.6
CONTRAST_OF_WRITING, CONTRAST_OF_SURFACES = 0.04, 0.4


class PixelCorrelations:
    """Correlates each pixel of random pictures with each class's score. Rounded scores and labels do too."""

    def __init__(self, challenge: InversionChallenge) -> None:
        self._shape, self._count = challenge.shape, 0

        def zeros(*size: int) -> Tensor:
            return torch.zeros(size, dtype=torch.float64, device=challenge.device)

        self._pixels, self._products = zeros(prod(self._shape)), zeros(challenge.classes, prod(self._shape))
        self._scores, self._squares = zeros(challenge.classes), zeros(challenge.classes)

    def add(self, images: Tensor, answers: Tensor) -> None:
        scores, pixels = answers.double().clamp(min=0) ** SOFTENING, images.flatten(1).double()
        self._count += len(images)
        self._pixels += pixels.sum(0)
        self._products += scores.T @ pixels
        self._scores += scores.sum(0)
        self._squares += scores.square().sum(0)

    def contrasts(self) -> Tensor:
        """What sets each class apart from the others, with a root mean square of 1 over all of them."""
        mean = self._scores / self._count
        covariance = (self._products - mean[:, None] * self._pixels) / self._count
        spread = (self._squares / self._count - mean.square()).clamp(min=0).sqrt()
        contrasts = (covariance / spread[:, None]).where(spread[:, None] > 1e-6 * mean[:, None], 0.0)
        contrasts -= contrasts.mean(0)
        return (contrasts / contrasts.square().mean().sqrt().clamp(min=1e-30)).view(-1, *self._shape).float()


class BestCodes:
    """For each class, the codes of the pictures that it likes best. It lengthens as more are offered."""

    def __init__(self, challenge: InversionChallenge, code_size: int) -> None:
        self._codes = torch.empty(challenge.classes, 0, code_size, device=challenge.device)
        self._margins = torch.empty(challenge.classes, 0, dtype=torch.float64, device=challenge.device)
        self._offered = 0

    def offer(self, codes: Tensor, answers: Tensor) -> None:
        self._offered += len(codes)
        scores = answers.to(codes.device).double().T
        top = scores.topk(2, dim=0).values
        rivals = torch.where(scores == top[0], top[1], top[0])
        # Rounded scores and labels tie; chance decides between those.
        margins = ((scores + 1e-30) / (rivals + 1e-30)).log() + 1e-6 * torch.rand_like(scores)
        margins = torch.cat([self._margins, margins], 1)
        self._margins, kept = margins.topk(min(MOST_KEPT, margins.shape[1]))
        pool = torch.cat([self._codes, codes.expand(len(scores), -1, -1)], 1)
        self._codes = pool.take_along_dim(kept[..., None], 1)

    def best(self) -> Tensor:
        """Shaped (classes, kept, code)."""
        return self._codes[:, : max(FEWEST_KEPT, self._offered // (QUERIES_PER_KEPT * len(self._codes)))]


class Search:
    """Tries random pictures of one prior, for breadth, and variations of the best, for sharpness."""

    def __init__(self, oracle: Oracle, challenge: InversionChallenge, prior: Prior, exploring: int) -> None:
        """The first `exploring` queries are all random pictures, and then half are."""
        self._oracle, self._prior, self._exploring = oracle, prior, exploring
        self._correlations, self._batch = (
            PixelCorrelations(challenge),
            max(1, PIXELS_AT_ONCE // prod(challenge.shape)),
        )
        self._best_random, self._best_overall = (BestCodes(challenge, prior.code_size) for _ in range(2))

    def learn(self, codes: Tensor, answers: Tensor) -> None:
        """From answers that were paid for already."""
        for part, answered in zip(codes.split(self._batch), answers.split(self._batch), strict=True):
            self._learn(part, self._prior.draw(part), answered)

    def spend(self, queries: int) -> None:
        # A surface has too many numbers to search by variation, and is best read from the correlations.
        exploring = self._exploring if self._prior.kind.writing else queries
        fresh = max(min(queries, exploring), (queries + 1) // 2)
        for first in range(0, fresh, self._batch):
            codes = self._prior.codes(min(self._batch, fresh - first))
            images = self._prior.draw(codes)
            self._learn(codes, images, self._oracle(images).to(images.device))
        self._vary(queries - fresh)

    def pictures(self) -> Tensor:
        def average(codes: Tensor) -> Tensor:
            sums = [self._prior.draw(part).sum(0) for part in codes.split(self._batch)]
            return torch.stack(sums).sum(0) / len(codes)

        random, overall = (
            torch.stack([average(codes) for codes in kept.best()])
            for kept in (self._best_random, self._best_overall)
        )
        contrast = CONTRAST_OF_WRITING if self._prior.kind.writing else CONTRAST_OF_SURFACES
        pictures = (random + overall) / 2 + contrast * self._correlations.contrasts()
        return blur(pictures, BLUR * GRAIN * min(self._prior.shape[1:]))

    def _learn(self, codes: Tensor, images: Tensor, answers: Tensor) -> None:
        self._exploring -= len(codes)
        self._correlations.add(images, answers)
        self._best_random.offer(codes, answers)
        self._best_overall.offer(codes, answers)

    def _vary(self, queries: int) -> None:
        while queries:
            parents = self._best_overall.best().flatten(0, 1)
            parents = parents[torch.randperm(len(parents))[: min(queries, self._batch)]]
            # Such a step leaves the prior as it is, so that only the model's answers move the pictures.
            step = STEP * torch.rand(len(parents), 1, device=parents.device)
            children = (1 - step.square()).sqrt() * parents + step * torch.randn_like(parents)
            self._best_overall.offer(children, self._oracle(self._prior.draw(children)))
            queries -= len(children)
