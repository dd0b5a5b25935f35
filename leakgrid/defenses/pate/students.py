"""Students learn from public inputs and the few labels that were released, and from nothing else.

Every student fits perturbed copies of its labelled rows. The semi-supervised ones add a loss on
unlabelled rows: Miyato et al. (2015) for `vat`, and Salimans et al. (2016) for `gan`.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import Rows
from leakgrid.core.networks import is_capturable
from leakgrid.core.recipe import Recipe
from leakgrid.training.loop import train
from leakgrid.utils.seeds import seeded

Student = Literal["spreading", "consistency", "vat", "gan", "supervised"]

BATCH_SIZE = 64
WEIGHT_DECAY = 0.05
CONFIDENT = 0.95
BALANCING = 4
JITTER = 0.5
VAT_RADIUS = 0.14
"""The adversarial step, as a root mean square over the input's values."""
WARP = torch.tensor([[0.18, 0.25, 0.14], [0.18, 0.15, 0.14]])
"""The largest change to each entry of an image's affine map."""


class _StudentRecipe(Recipe):
    def rate_at(self, step: int, steps: int) -> float:
        """In single precision, as the published students had it."""
        return float(np.float32(super().rate_at(step, steps)))


def fit_student(
    network: nn.Module, student: Student, labelled: Rows, pool: Tensor, steps: int, rate: float, seed: int
) -> None:
    """Train the network in place, and leave it in evaluation mode."""
    perturb = partial(_warp, WARP.to(pool.device)) if pool.ndim == 4 else partial(_swap_columns, pool)
    recipe = _StudentRecipe(1, BATCH_SIZE, rate, schedule="cosine", weight_decay=WEIGHT_DECAY)
    # The weight rises from zero, or the student would entrench its first guesses.
    weights = pool.new_tensor([min(1, 3 * done / steps) for done in range(steps)])

    def backward(unlabelled_weight: Tensor) -> None:
        """It draws its own rows, so that a CUDA graph holds the draws too."""
        batch = labelled[_draw(labelled.inputs)]
        logits = network(perturb(batch.inputs))
        loss = functional.cross_entropy(logits, batch.labels)
        if unlabelled_loss:
            loss = loss + unlabelled_weight * unlabelled_loss(pool[_draw(pool)])
        loss.backward()

    with seeded(seed, "student"):
        network.train()
        unlabelled_loss: Callable[[Tensor], Tensor] | None = None
        if student == "consistency":
            unlabelled_loss = _Consistency(network, labelled, perturb).loss
        elif student == "vat":
            unlabelled_loss = partial(_virtual_adversarial_loss, network)
        elif student == "gan":
            unlabelled_loss = _FeatureMatchingGan(network, pool).discriminator_loss
        graphed = pool.is_cuda and is_capturable(network)
        train(network, recipe, steps, lambda _: weights, backward, graphed=graphed)


class _Consistency:
    """Teaches the student its own confident guesses, on perturbed rows.

    Left alone, one class would swallow another, so guesses lean against any class that is guessed more
    often than the labels suggest.
    """

    def __init__(self, student: nn.Module, labelled: Rows, perturb: Callable[[Tensor], Tensor]) -> None:
        self._student, self._perturb = student, perturb
        classes = student(labelled.inputs[_draw(labelled.inputs)]).shape[1]
        counts = labelled.labels.bincount(minlength=classes) + 20.0  # few labels say little about the shares
        self._expected = counts / counts.sum()
        self._guessed = self._expected.clone()

    def loss(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            scores = self._student(inputs).softmax(1)
            self._guessed.lerp_(scores.mean(0), 0.05)
            correction = BALANCING * (self._expected / self._guessed.clamp(min=1e-6)).log()
            confidence, guess = (scores.log() + correction).softmax(1).max(1)
        noisy = self._perturb(inputs) + JITTER * torch.randn_like(inputs)
        losses = functional.cross_entropy(self._student(noisy), guess, reduction="none")
        return (losses * (confidence > CONFIDENT)).mean()


def _virtual_adversarial_loss(network: nn.Module, inputs: Tensor) -> Tensor:
    guess = network(inputs).log_softmax(1)
    radius = VAT_RADIUS * inputs[0].numel() ** 0.5

    def divergence(shift: Tensor) -> Tensor:
        shifted = network(inputs + shift).log_softmax(1)
        return functional.kl_div(shifted, guess.detach(), reduction="batchmean", log_target=True)

    probe = _of_length(torch.randn_like(inputs), radius / 40).requires_grad_()
    (steepest,) = torch.autograd.grad(divergence(probe), probe)
    entropy = -(guess.exp() * guess).sum(1).mean()
    return divergence(_of_length(steepest, radius)) + entropy


class _FeatureMatchingGan:
    """A generator that matches the mean of the student's last hidden layer on real rows.

    The student is the discriminator, with the logit of "fake" fixed at zero.
    """

    CODE = 100

    def __init__(self, student: nn.Module, pool: Tensor) -> None:
        self._student = student
        self._head = [student, *(m for m in student.modules() if isinstance(m, nn.Linear))][-1]
        self._low, self._high = pool.amin(0), pool.amax(0)
        self._generator = nn.Sequential(
            *(nn.Linear(self.CODE, 500), nn.BatchNorm1d(500), nn.Softplus()),
            *(nn.Linear(500, 500), nn.BatchNorm1d(500), nn.Softplus()),
            *(nn.Linear(500, pool[0].numel()), nn.Sigmoid(), nn.Unflatten(1, pool.shape[1:])),
        ).to(pool.device)
        self._optimizer = torch.optim.Adam(
            self._generator.parameters(), 3e-3, (0.5, 0.999), fused=True, capturable=pool.is_cuda
        )

    def discriminator_loss(self, real: Tensor) -> Tensor:
        """Take one step of the generator, and return the student's loss on telling real from fake."""
        code = torch.rand(len(real), self.CODE, device=real.device)
        fake = self._low + (self._high - self._low) * self._generator(code)
        real_logits, real_hidden = self._logits_and_hidden(real)
        _, fake_hidden = self._logits_and_hidden(fake)
        mismatch = (fake_hidden.mean(0) - real_hidden.detach().mean(0)).square().mean()
        self._optimizer.zero_grad()
        mismatch.backward(inputs=list(self._generator.parameters()))
        self._optimizer.step()
        real_odds, fake_odds = real_logits.logsumexp(1), self._student(fake.detach()).logsumexp(1)
        return (functional.softplus(-real_odds) + functional.softplus(fake_odds)).mean() / 2

    def _logits_and_hidden(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with self._head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            return self._student(inputs), seen[-1]


def _warp(limits: Tensor, images: Tensor) -> Tensor:
    """A random affine map and a smooth random displacement, for each image."""
    rows, device = len(images), images.device
    affine = torch.eye(2, 3, device=device) + limits * (2 * torch.rand(rows, 2, 3, device=device) - 1)
    knots = 0.06 * torch.randn(rows, 2, 5, 5, device=device)
    ripple = functional.interpolate(knots, images.shape[2:], mode="bilinear", align_corners=True)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False) + ripple.movedim(1, -1)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _swap_columns(pool: Tensor, rows: Tensor) -> Tensor:
    """Replace a tenth of a table's values with those of other public rows."""
    return rows.where(torch.rand_like(rows) > 0.1, pool[_draw(pool)])


def _draw(rows: Tensor) -> Tensor:
    return torch.randint(len(rows), (BATCH_SIZE,), device=rows.device)


def _of_length(vectors: Tensor, length: float) -> Tensor:
    return length * functional.normalize(vectors.flatten(1), eps=1e-20).view_as(vectors)
