"""Black-box inversion with pictures drawn from a declared prior. Every answer informs every class."""

from math import prod
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from leakgrid.attacks.priors.choosing import REFINE_AT, Choice, budgets, choose, refine
from leakgrid.attacks.priors.pictures import (
    GRAIN,
    KINDS,
    OBJECTS,
    STROKES,
    TEXTURES,
    Prior,
    outside_characters,
)
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints
from leakgrid.utils.images import blur

EXPLORING_PER_CLASS = 200
FEWEST_TO_CLEAR = 3000
ALLOWED = {"auto": KINDS, "strokes": (STROKES,), "objects": (OBJECTS, TEXTURES), "textures": (TEXTURES,)}
KNOWLEDGE = {
    "auto": "prior: strokes, objects or textures",
    "strokes": "prior: strokes",
    "objects": "prior: objects and textures",
    "textures": "prior: textures",
    "omniglot": "STRONGER ATTACKER, holds public images (omniglot)",
}
PIXELS_AT_ONCE = 2**19
SOFTENING = 0.25
"""Scores are raised to this power, so that the runners-up have their say."""
FEWEST_KEPT, MOST_KEPT, QUERIES_PER_KEPT = 12, 400, 12
STEP = 0.6
BLUR = 0.6
CONTRAST_OF_WRITING, CONTRAST_OF_SURFACES = 0.04, 0.4


class Probe(SelectiveInversion):
    """Show the model random pictures from a declared prior, and average those that each class likes."""

    name = "probe"

    queries: int = Field(32_000, gt=0, le=10**8, description="Rows sent to the model, all classes together.")
    prior: Literal["auto", "strokes", "objects", "textures", "omniglot"] = Field(
        "auto",
        description="The kinds of picture to try. The answers choose among them, and their pose and colours.",
    )

    @property
    def knowledge(self) -> str:
        return KNOWLEDGE[self.prior]

    @property
    def outside_data(self) -> str | None:
        return "omniglot" if self.prior == "omniglot" else None

    @property
    def clears(self) -> tuple[str, ...]:
        return ("likeness", "recognised") if self.queries >= FEWEST_TO_CLEAR and not self.classes else ()

    def minimum_queries(self, classes: int) -> int:
        return 10 * classes

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        outside = challenge.outside_images
        kinds = ALLOWED[self.prior] if outside is None else (outside_characters(outside),)
        # Varying the best of a few thousand outside characters would end with one of each class.
        exploring = EXPLORING_PER_CLASS * challenge.classes if outside is None else self.queries
        searches: dict[Prior, Search] = {}

        def adopt(choice: Choice) -> Choice:
            for trial in choice.weights:
                search = searches.setdefault(trial.prior, Search(oracle, challenge, trial.prior, exploring))
                search.learn(trial.codes, trial.answers)
            return choice

        to_choose, to_refine = budgets(self.queries, challenge.classes, needed=self.queries // 2)
        choice, snapshots = adopt(choose(oracle, challenge, kinds, to_choose)), {}
        for mark in checkpoints(self.queries, max(oracle.used + 8, self.minimum_queries(challenge.classes))):
            # At the first mark beyond that share, which then has room for it.
            if to_refine and mark > 1.5 * REFINE_AT * self.queries:
                choice, to_refine = adopt(refine(oracle, challenge, choice, to_refine)), 0
            left, mixture = mark - oracle.used, choice.mixture
            for prior, weight in reversed(mixture.items()):
                searches[prior].spend(mark - oracle.used if prior is choice.first else int(weight * left))
            pictures = [weight * searches[prior].pictures() for prior, weight in mixture.items()]
            snapshots[mark] = torch.stack(pictures).sum(0).clamp(-1, 1)
        return Inverted(snapshots, diagnostics={"probe_used_characters": float(choice.first.kind.writing)})


class PixelCorrelations:
    """Correlates each pixel of random pictures with each class's score. Rounded scores and labels do too."""

    def __init__(self, challenge: InversionChallenge) -> None:
        self._shape, self._count = challenge.shape, 0
        self._pixels = self._products = self._scores = self._squares = torch.tensor(0.0)

    def add(self, images: Tensor, answers: Tensor) -> None:
        scores, pixels = answers.double().clamp(min=0) ** SOFTENING, images.flatten(1).double()
        self._count += len(images)
        self._pixels = self._pixels + pixels.sum(0)
        self._products = self._products + scores.T @ pixels
        self._scores = self._scores + scores.sum(0)
        self._squares = self._squares + scores.square().sum(0)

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
        self._correlations = PixelCorrelations(challenge)
        self._batch = max(1, PIXELS_AT_ONCE // prod(challenge.shape))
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
        random, overall = self._averages(self._best_random), self._averages(self._best_overall)
        contrast = CONTRAST_OF_WRITING if self._prior.kind.writing else CONTRAST_OF_SURFACES
        pictures = (random + overall) / 2 + contrast * self._correlations.contrasts()
        return blur(pictures, BLUR * GRAIN * min(self._prior.shape[1:]))

    def _averages(self, kept: BestCodes) -> Tensor:
        """For each class, the mean picture of its best codes."""
        averages = []
        for codes in kept.best():
            sums = [self._prior.draw(part).sum(0) for part in codes.split(self._batch)]
            averages.append(torch.stack(sums).sum(0) / len(codes))
        return torch.stack(averages)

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
