"""MemGuard: Jia et al., "Defending against Black-Box Membership Inference Attacks via Adversarial Examples".

The paper walks in up to 300 short steps, seven times over, to find the least change. That takes thousands of
passes for each answer. This walks once, in growing steps, and bisects the last. Every answer is changed, as
under the paper's largest budget.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import Data
from leakgrid.core.defense import Serving, ServingDefense
from leakgrid.core.model import Filter
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.training.loop import train
from leakgrid.utils.seeds import seeded

MOST_CLASSES_READ, WIDTH, TRAINING_STEPS, BATCH = 32, 32, 300, 128
STEPS, BISECTIONS = [1.4**number for number in range(8)], 8
LEAST_LEAD = 1e-3
"""By so much the winning class's logit stays ahead."""
DEEPEST = 20.0
"""Logits further than this below the winner are raised to it, since a walk from there would never arrive."""


class MemGuard(ServingDefense):
    """Move the scores until the defender's own attack is undecided (MemGuard). Gives no formal guarantee."""

    name = "memguard"
    reads_members = True

    def why_not_applicable(self, data: Data) -> Notice | None:
        reason = Notice("other data", "memguard is for classifiers of images or tables")
        return reason if data.kind == "text" else None

    def filter_for(self, serving: Serving) -> Filter:
        assert serving.examples is not None
        with seeded(serving.seed):
            return Guard(*(scores.to(serving.spread.device) for scores in serving.examples()))


class Guard(Filter):
    masks_scores = True

    def __init__(self, members: Tensor, others: Tensor) -> None:
        self.classifier = membership_classifier(members, others)

    def __call__(self, scores: Tensor, inputs: Tensor) -> Tensor:
        return undecided(self.classifier, scores.to(next(self.classifier.parameters()))).to(scores)


class Classifier(nn.Sequential):
    """From scores in falling order to the log-odds that their row is a member."""

    def forward(self, scores: Tensor) -> Tensor:
        return super().forward(scores[:, :MOST_CLASSES_READ])[:, 0]


@torch.enable_grad()
def membership_classifier(members: Tensor, others: Tensor) -> Classifier:
    sides = [scores.double().sort(descending=True).values for scores in (members, others)]
    first = nn.Linear(min(members.shape[1], MOST_CLASSES_READ), WIDTH)
    classifier = Classifier(first, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
    wanted = (torch.arange(2 * BATCH) < BATCH).to(sides[0])

    def batches(_: int) -> Iterator[Tensor]:
        for _ in range(TRAINING_STEPS):
            yield torch.cat([side[torch.randint(len(side), (BATCH,))] for side in sides])

    def backward(batch: Tensor) -> None:
        functional.binary_cross_entropy_with_logits(classifier(batch), wanted).backward()

    recipe = Recipe(1, 2 * BATCH, 0.01, schedule="linear")
    train(classifier.to(wanted), recipe, TRAINING_STEPS, batches, backward)
    return classifier.requires_grad_(False)


def undecided(classifier: Classifier, scores: Tensor) -> Tensor:
    """Scores with the same winner on the classifier's boundary, or as near to it as the walk gets."""
    ordered, places = scores.detach().sort(descending=True, stable=True)
    near = (ordered / ordered[:, :1].clamp(min=1e-300)).log().clamp(min=-DEEPEST)
    side = classifier(near.softmax(1)).sign()

    def distance_left(logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return side[rows] * classifier(logits.softmax(1))

    far, walking = near.clone(), torch.arange(len(near), device=near.device)
    for step in STEPS:
        with torch.enable_grad():
            logits = far[walking].requires_grad_()
            left = distance_left(logits, walking)
            (slope,) = torch.autograd.grad(left.sum(), logits)
        logits, slope, walking = logits.detach()[left > 0], slope[left > 0], walking[left > 0]
        if not len(walking):
            break
        moved = logits - step * functional.normalize(slope, eps=1e-300)
        moved[:, 1:] = moved[:, 1:].minimum(moved[:, :1] - LEAST_LEAD)
        near[walking], far[walking] = logits, moved
    for _ in range(BISECTIONS):
        middle = (near + far) / 2
        short = distance_left(middle)[:, None] > 0
        near, far = middle.where(short, near), far.where(short, middle)
    changed = ((near + far) / 2).softmax(1)
    return changed.scatter(1, places, changed).where(scores.isfinite(), scores)
