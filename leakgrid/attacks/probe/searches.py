"""Two ways to turn a model's answers into one picture per class. In both, every answer informs every class."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from leakgrid.attacks.probe.priors import CODE
from leakgrid.core.inversion import InversionChallenge
from leakgrid.core.oracle import Oracle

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


class Breeding:
    """Keeps the characters that each class likes best, and tries variations of them."""

    def __init__(
        self, oracle: Oracle, challenge: InversionChallenge, draw: Callable[[Tensor], Tensor]
    ) -> None:
        self.survey, self._oracle, self._draw = Survey(oracle, challenge), oracle, draw
        self._codes = torch.empty(challenge.classes, 0, CODE, device=challenge.device)
        self._margins = torch.empty(challenge.classes, 0, dtype=torch.float64, device=challenge.device)
        self._spent = 0

    def explore(self, queries: int) -> None:
        self._try(torch.randn(queries, CODE, device=self._codes.device), self.survey.ask)

    def vary(self, queries: int) -> None:
        while queries:
            parents = self._best().flatten(0, 1)
            parents = parents[torch.randperm(len(parents))[:queries]]
            # Such a step leaves the prior as it is, so that only the model's answers move the pictures.
            step = STEP * torch.rand(len(parents), 1, device=parents.device)
            children = (1 - step.square()).sqrt() * parents + step * torch.randn_like(parents)
            children[:, 0] = parents[:, 0]
            self._try(children, self._oracle)
            queries -= len(parents)

    def pictures(self) -> Tensor:
        best = self._best()
        sums = [sum(self._draw(part).sum(0) for part in codes.split(self.survey.batch)) for codes in best]
        return torch.stack(sums) / best.shape[1]  # type: ignore[arg-type]

    def _best(self) -> Tensor:
        return self._codes[:, : max(FEWEST_KEPT, self._spent // (QUERIES_PER_KEPT * len(self._codes)))]

    def _try(self, batch: Tensor, ask: Callable[[Tensor], Tensor]) -> None:
        self._spent += len(batch)
        for codes in batch.split(self.survey.batch):
            scores = ask(self._draw(codes)).to(codes.device).double().T
            top = scores.topk(2, dim=0).values
            rivals = torch.where(scores == top[0], top[1], top[0])
            # Rounded scores and labels tie; chance decides between those.
            margins = ((scores + 1e-30) / (rivals + 1e-30)).log() + 1e-6 * torch.rand_like(scores)
            margins = torch.cat([self._margins, margins], 1)
            self._margins, kept = margins.topk(min(MOST_KEPT, margins.shape[1]))
            pool = torch.cat([self._codes, codes.expand(len(scores), -1, -1)], 1)
            self._codes = pool.take_along_dim(kept[..., None], 1)
