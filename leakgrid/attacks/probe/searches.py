"""Two ways to turn a model's answers into one picture per class. Every answer informs every class."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from leakgrid.attacks.probe.priors import CODE
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge

PIXELS_AT_ONCE = 2**19
SOFTENING = 0.25
"""Scores are raised to this power, so that the runners-up have their say."""
FEWEST_KEPT, MOST_KEPT, QUERIES_PER_KEPT = 12, 400, 12
STEP = 0.6


class Survey:
    """Correlates each pixel of random pictures with each class's score. Rounded scores and labels do too."""

    def __init__(self, oracle: Oracle, challenge: InversionChallenge) -> None:
        self._oracle, self._shape = oracle, challenge.shape
        self.batch = max(1, PIXELS_AT_ONCE // prod(challenge.shape))
        self._count = 0

        def zeros(*size: int) -> Tensor:
            return torch.zeros(size, dtype=torch.float64, device=challenge.device)

        self._pixels, self._products = zeros(prod(self._shape)), zeros(challenge.classes, prod(self._shape))
        self._scores, self._squares, self._wins = (zeros(challenge.classes) for _ in range(3))

    def ask(self, images: Tensor) -> Tensor:
        answers = self._oracle(images).to(images.device)
        scores, pixels = answers.double().clamp(min=0) ** SOFTENING, images.flatten(1).double()
        self._count += len(images)
        self._pixels += pixels.sum(0)
        self._products += scores.T @ pixels
        self._scores += scores.sum(0)
        self._squares += scores.square().sum(0)
        self._wins += ((answers == answers.amax(1, keepdim=True)) & (answers > 0)).sum(0)
        return answers

    def spend(self, queries: int, draw: Callable[[int], Tensor]) -> None:
        for first in range(0, queries, self.batch):
            self.ask(draw(min(self.batch, queries - first)))

    def coverage(self) -> float:
        """1 when the pictures fall evenly over the classes, and near 0 when some classes get none."""
        shares = (self._wins + 0.5) / (self._wins + 0.5).mean()
        return shares.log().mean().exp().item()

    def average(self) -> Tensor:
        return (self._pixels / self._count).view(self._shape).float()

    def contrasts(self) -> Tensor:
        """What sets each class apart from the others, with a root mean square of 1 over all of them."""
        mean = self._scores / self._count
        covariance = (self._products - mean[:, None] * self._pixels) / self._count
        spread = (self._squares / self._count - mean.square()).clamp(min=0).sqrt()
        contrasts = (covariance / spread[:, None]).where(spread[:, None] > 1e-6 * mean[:, None], 0.0)
        contrasts -= contrasts.mean(0)
        return (contrasts / contrasts.square().mean().sqrt().clamp(min=1e-30)).view(-1, *self._shape).float()


class Shortlist:
    """For each class, the codes of the characters that it likes best. It lengthens as more are offered."""

    def __init__(self, challenge: InversionChallenge) -> None:
        self._codes = torch.empty(challenge.classes, 0, CODE, device=challenge.device)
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


class Breeding:
    """Tries random characters, and variations of the best. The first give breadth, the second sharpness."""

    def __init__(
        self, oracle: Oracle, challenge: InversionChallenge, draw: Callable[[Tensor], Tensor]
    ) -> None:
        self.survey, self._oracle, self._draw = Survey(oracle, challenge), oracle, draw
        self._wild, self._bred = Shortlist(challenge), Shortlist(challenge)
        self._device = challenge.device

    def explore(self, queries: int) -> None:
        for codes in torch.randn(queries, CODE, device=self._device).split(self.survey.batch):
            answers = self.survey.ask(self._draw(codes))
            self._wild.offer(codes, answers)
            self._bred.offer(codes, answers)

    def vary(self, queries: int) -> None:
        while queries:
            parents = self._bred.best().flatten(0, 1)
            parents = parents[torch.randperm(len(parents))[: min(queries, self.survey.batch)]]
            # Such a step leaves the prior as it is, so that only the model's answers move the pictures.
            step = STEP * torch.rand(len(parents), 1, device=self._device)
            children = (1 - step.square()).sqrt() * parents + step * torch.randn_like(parents)
            self._bred.offer(children, self._oracle(self._draw(children)))
            queries -= len(children)

    def pictures(self) -> Tensor:
        def average(codes: Tensor) -> Tensor:
            sums = [self._draw(part).sum(0) for part in codes.split(self.survey.batch)]
            return torch.stack(sums).sum(0) / len(codes)

        wild, bred = (
            torch.stack([average(codes) for codes in kept.best()]) for kept in (self._wild, self._bred)
        )
        return (wild + bred) / 2
