"""The `dp-sgd` defense: Abadi et al., "Deep Learning with Differential Privacy" (2016)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import Field, model_validator

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.core.record import SEEDED_CAVEAT, Guarantee
from leakgrid.defenses.dp_sgd.accounting import ACCOUNTANT, epsilon_spent, noise_for
from leakgrid.defenses.dp_sgd.clipping import clipped_gradients
from leakgrid.training.loop import train
from leakgrid.utils.noise import NOISE_SETTING, Noise, NoiseKind, noise_kind
from leakgrid.utils.seeds import derive, seeded

DEFAULT_EPSILON = 2.9
VACUOUS_EPSILON, VACUOUS_CAVEAT = 20, Notice("vacuous", "no useful guarantee")
"""Beyond it, the guarantee lets an attacker find every member with one false accusation in 500 million."""
LEARNING_RATE_GAIN, TEXT_LEARNING_RATE_GAIN = 5, 2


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
    noise_multiplier: float | None = Field(None, ge=1e-3, description="Instead of epsilon: noise over clip.")
    delta: float = Field(1e-5, gt=0, lt=1, description="The guarantee's delta.")
    clip: float = Field(1.0, gt=0, description="The greatest L2 norm of one row's gradient.")
    batch_size: int = Field(512, ge=1, description="Rows per step on average; batches are Poisson samples.")
    epochs: int | None = Field(None, ge=1, le=10_000, description="Unset: the target's.")
    learning_rate: float | None = Field(
        None,
        gt=0,
        description=f"Unset: {LEARNING_RATE_GAIN} times the target's, as the steps are fewer; "
        f"{TEXT_LEARNING_RATE_GAIN} times for text.",
    )
    noise: NoiseKind | None = Field(None, description=NOISE_SETTING)

    @model_validator(mode="before")
    @classmethod
    def _epsilon_or_noise(cls, settings: dict[str, Any]) -> dict[str, Any]:
        given = [key for key in ("epsilon", "noise_multiplier") if settings.get(key) is not None]
        if len(given) == 2:
            raise ValueError("give epsilon or noise_multiplier, not both")
        return settings if given else settings | {"epsilon": DEFAULT_EPSILON}

    def mechanism(self, rows: int, recipe: Recipe) -> Mechanism:
        rate, epochs = min(1.0, self.batch_size / rows), self.epochs or recipe.epochs
        steps_per_epoch = math.ceil(rows / self.batch_size)
        noise = self.noise_multiplier or noise_for(self.epsilon, rate, epochs * steps_per_epoch, self.delta)
        return Mechanism(rate, epochs, steps_per_epoch, noise)

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        self.mechanism(rows, recipe)

    def train(self, job: Job) -> Trained:
        mechanism = self.mechanism(len(job.rows), job.recipe)
        network, rows = job.network(), job.rows.to(job.device)
        gain = TEXT_LEARNING_RATE_GAIN if job.kind == "text" else LEARNING_RATE_GAIN
        learning_rate = self.learning_rate or gain * job.recipe.learning_rate
        gradients = clipped_gradients(network, self.clip, like=rows)
        kind = noise_kind(self.noise, job.published)
        noise = Noise(kind, derive(job.seed, "dp-sgd"), job.device)
        deviation, expected_rows = mechanism.noise_multiplier * self.clip, mechanism.rate * len(rows)

        def poisson_batches(epoch: int) -> Iterator[tuple[Rows, int, int]]:
            for step in range(mechanism.steps_per_epoch):
                yield rows[(noise.uniform(len(rows)) < mechanism.rate).nonzero()[:, 0]], epoch, step

        def noisy_gradients(drawn: tuple[Rows, int, int]) -> None:
            batch, epoch, step = drawn
            with seeded(noise.seed, "dropout", epoch, step):
                totals = gradients(batch)
            for parameter, total in zip(gradients.parameters, totals, strict=True):
                noised = noise.gaussian(*total.shape).mul_(deviation).add_(total).div_(expected_rows)
                # Fused optimizers need a gradient laid out in memory as its parameter is.
                parameter.grad = torch.empty_like(parameter).copy_(noised)

        train(
            network,
            replace(job.recipe, epochs=mechanism.epochs, learning_rate=learning_rate),
            mechanism.steps_per_epoch,
            poisson_batches,
            noisy_gradients,
            after_epoch=job.after_epoch,
            resume_as=f"dp-sgd {job.seed}",
            state=[noise.generator],
        )
        gradients.release()

        spent = epsilon_spent(mechanism.noise_multiplier, mechanism.rate, mechanism.steps, self.delta)
        caveats = (VACUOUS_CAVEAT,) * (spent > VACUOUS_EPSILON) + (SEEDED_CAVEAT,) * (kind == "seeded")
        guarantee = Guarantee(epsilon=spent, delta=self.delta, accountant=ACCOUNTANT, caveat=caveats)
        return Trained(network.eval(), guarantee, details={"mechanism": vars(mechanism)})
