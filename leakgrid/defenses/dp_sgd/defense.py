"""The `dp-sgd` defense: Abadi et al., "Deep Learning with Differential Privacy" (2016)."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Augmentation, Recipe
from leakgrid.core.record import SEEDED_CAVEAT, Guarantee
from leakgrid.defenses.dp_sgd.accounting import LEAST_NOISE, epsilon_spent, noise_for
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.defenses.dp_sgd.tuning import Tuning
from leakgrid.training.augmentation import augmented
from leakgrid.training.loop import train
from leakgrid.utils.noise import NOISE_SETTING, Noise, NoiseKind, noise_kind
from leakgrid.utils.seeds import derive, seeded

DEFAULT_EPSILON = 2.9
VACUOUS_EPSILON, VACUOUS_CAVEAT = 20, Notice("vacuous", "no useful guarantee")
"""Beyond it, the guarantee lets an attacker find every member with one false accusation in 500 million."""
BATCH_AT_GIVEN_NOISE = 512
AVERAGING = 6
"""The average of the weights spans about the last sixth of the steps."""


@dataclass(frozen=True)
class Mechanism:
    """The one description of the training that both the sampler and the accountant read."""

    rate: float
    epochs: int
    steps_per_epoch: int
    noise_multiplier: float

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


class DpSgd(TrainingDefense):
    """Clip each row's gradient and add Gaussian noise (Abadi et al., 2016). Protects single rows."""

    name = "dp-sgd"
    version = 2
    gives_guarantee = True
    clips_rows = True

    epsilon: float | None = Field(
        None, gt=0, le=1e6, description=f"The most to spend; {DEFAULT_EPSILON} unless the noise is given."
    )
    noise_multiplier: float | None = Field(
        None, ge=LEAST_NOISE, description="Instead of epsilon: noise over clip."
    )
    delta: float = Field(1e-5, gt=0, lt=1, description="The guarantee's delta.")
    clip: float = Field(1.0, gt=0, description="The greatest L2 norm of one row's gradient.")
    batch_size: int | None = Field(None, ge=1, description="Rows per step on average. Unset: chosen by rule.")
    epochs: int | None = Field(
        None, ge=1, le=10_000, description="Unset: the target's, or by rule if those are its default."
    )
    learning_rate: float | None = Field(
        None, gt=0, description="For the target's optimizer. Unset: Adam, at a rate chosen by rule."
    )
    views: int = Field(2, ge=1, le=64, description="Of each row, if the target augments. They are averaged.")
    noise: NoiseKind | None = Field(None, description=NOISE_SETTING)

    @model_validator(mode="before")
    @classmethod
    def _epsilon_or_noise(cls, settings: dict[str, Any]) -> dict[str, Any]:
        given = [key for key in ("epsilon", "noise_multiplier") if settings.get(key) is not None]
        if len(given) == 2:
            raise ValueError("give epsilon or noise_multiplier, not both")
        return settings if given else settings | {"epsilon": DEFAULT_EPSILON}

    def mechanism(self, rows: int, recipe: Recipe) -> Mechanism:
        if self.epsilon is None:
            epochs, batch_size = self.epochs or recipe.epochs, self.batch_size or BATCH_AT_GIVEN_NOISE
        else:
            tuning = Tuning(rows, self.epsilon, self.delta)
            epochs = self.epochs or (recipe.epochs if recipe.fixed_epochs else tuning.epochs(self.batch_size))
            batch_size = self.batch_size or tuning.batch_size(epochs)
        rate, steps_per_epoch = min(1.0, batch_size / rows), math.ceil(rows / batch_size)
        noise = self.noise_multiplier or noise_for(self.epsilon, rate, epochs * steps_per_epoch, self.delta)
        return Mechanism(rate, epochs, steps_per_epoch, noise)

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        self.mechanism(rows, recipe)

    def train(self, job: Job) -> Trained:
        mechanism = self.mechanism(len(job.rows), job.recipe)
        spent = epsilon_spent(mechanism.noise_multiplier, mechanism.rate, mechanism.steps, self.delta)
        network, rows = job.network(), job.rows.to(job.device)
        views = self.views if job.recipe.augment else 1
        clipped_sum = ClippedSum(network, self.clip, like=_viewed(rows[:1], views))
        tuning = Tuning(len(rows), self.epsilon or spent.epsilon, self.delta)
        recipe = self._recipe(job.recipe, mechanism, tuning, clipped_sum.parameters)
        kind = noise_kind(self.noise, job.published)
        noise = Noise(kind, derive(job.seed, "dp-sgd"), job.device)
        deviation, expected_rows = mechanism.noise_multiplier * self.clip, mechanism.rate * len(rows)
        average = _Average(network)

        def poisson_batches(epoch: int) -> Iterator[tuple[Rows, int, int]]:
            for step in range(mechanism.steps_per_epoch):
                yield rows[(noise.uniform(len(rows)) < mechanism.rate).nonzero()[:, 0]], epoch, step
                average.update(epoch * mechanism.steps_per_epoch + step + 1)

        def noisy_gradients(drawn: tuple[Rows, int, int]) -> None:
            batch, epoch, step = drawn
            with seeded(noise.seed, "dropout", epoch, step):
                totals = clipped_sum(_viewed(batch, views, recipe.augment))
            for parameter, total in zip(clipped_sum.parameters, totals, strict=True):
                noised = noise.gaussian(*total.shape).mul_(deviation).add_(total).div_(expected_rows)
                # Fused optimizers need a gradient laid out in memory as its parameter is.
                parameter.grad = torch.empty_like(parameter).copy_(noised)

        def after_epoch(_: nn.Module, epochs: int) -> None:
            if job.after_epoch:
                average.swap()
                job.after_epoch(network, epochs)
                average.swap()

        train(
            network,
            recipe,
            mechanism.steps_per_epoch,
            poisson_batches,
            noisy_gradients,
            after_epoch=after_epoch,
            resume_as=f"dp-sgd {job.seed}",
            state=[noise.generator, average.values, job.after_epoch],
        )
        average.swap()

        caveats = (VACUOUS_CAVEAT,) * (spent.epsilon > VACUOUS_EPSILON) + (SEEDED_CAVEAT,) * (
            kind == "seeded"
        )
        guarantee = Guarantee(**spent._asdict(), delta=self.delta, caveat=caveats)
        chosen = vars(mechanism) | {"learning_rate": recipe.learning_rate}
        return Trained(network, guarantee, details={"mechanism": chosen})

    def _recipe(self, own: Recipe, mechanism: Mechanism, tuning: Tuning, weights: Sequence[Tensor]) -> Recipe:
        if self.learning_rate:
            return replace(
                own, epochs=mechanism.epochs, learning_rate=self.learning_rate, schedule="constant"
            )
        rate = own.dp_rate_factor * tuning.learning_rate(mechanism.steps, sum(map(Tensor.numel, weights)))
        return Recipe(mechanism.epochs, own.batch_size, rate, augment=own.augment)


class Noiseless(DpSgd):
    """The same training with next to no noise, which shows what an audit can find through clipping alone."""

    name = "dp-sgd without noise"

    def mechanism(self, rows: int, recipe: Recipe) -> Mechanism:
        return replace(super().mechanism(rows, recipe), noise_multiplier=LEAST_NOISE)


class _Average:
    """A mean of the weights over the later steps, which has less of their noise (De et al., 2022)."""

    def __init__(self, network: nn.Module) -> None:
        self._weights = [each for each in network.parameters() if each.requires_grad]
        self.values = nn.ParameterList(each.detach().clone() for each in self._weights)

    @torch.no_grad()
    def update(self, steps: int) -> None:
        for mean, weight in zip(self.values, self._weights, strict=True):
            mean.lerp_(weight, min(1, AVERAGING / steps))

    @torch.no_grad()
    def swap(self) -> None:
        for mean, weight in zip(self.values, self._weights, strict=True):
            own = weight.clone()
            weight.copy_(mean)
            mean.copy_(own)


def _viewed(rows: Rows, views: int, augment: Collection[Augmentation] = ()) -> Rows:
    """With so many views of each row on a second axis."""
    inputs, labels = (each[:, None].expand(-1, views, *each.shape[1:]) for each in (rows.inputs, rows.labels))
    return Rows(augmented(inputs, augment), labels)
