"""Algorithm 1 of GAMIN (Aïvodji et al., 2019), for a stack of surrogates and generators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.gamin.networks import StackedNetwork
from leakgrid.core.images import smooth_noise
from leakgrid.core.oracle import Oracle

BATCH = 64
QUERIES_PER_STEP = 2 * BATCH
GAMMA, LAMBDA, INITIAL_K = 0.5, 0.01, 0.001
CURVES = ("m_global", "noise_error", "generated_error", "generator_loss", "k")

Loss = Literal["cross-entropy", "absolute-error"]


@dataclass(frozen=True)
class Tuning:
    """The settings of an attack, with its recipe's values filled in. `GaminAttack` describes each."""

    loss: Loss
    surrogate_rate: float
    generator_rate: float
    betas: tuple[float, float]
    grain: float
    equilibrium: bool
    refit_steps: int
    samples: int
    frequency_threshold: float
    blur: float
    edges: float
    centre: bool


def adam(network: StackedNetwork, rate: float, betas: tuple[float, float] = (0.9, 0.999)) -> torch.optim.Adam:
    return torch.optim.Adam([network.weights], rate, betas, fused=True, capturable=network.weights.is_cuda)


def descend(optimizer: torch.optim.Optimizer, losses: Tensor) -> None:
    """Members share no weights, so the sum gives each the gradient of its own loss."""
    optimizer.zero_grad()
    losses.sum().backward()
    optimizer.step()


def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Each member's cross-entropy."""
    return (
        functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        .view_as(labels)
        .mean(1)
    )


def m_global(errors: Tensor) -> Tensor:
    """BEGAN's convergence score, from the errors on noise and on generated rows."""
    return errors[:, 0] + (GAMMA * errors[:, 0] - errors[:, 1]).abs()


class Trainer:
    """All state is updated in place and nothing waits for the host, so a CUDA graph can capture `step`."""

    def __init__(
        self,
        oracle: Oracle,
        surrogate: StackedNetwork,
        generator: StackedNetwork,
        wanted: Callable[[], Tensor],
        tuning: Tuning,
    ) -> None:
        self.oracle, self.surrogate, self.generator = oracle, surrogate, generator
        self._wanted, self._tuning = wanted, tuning
        self._surrogate_optimizer = adam(surrogate, tuning.surrogate_rate, tuning.betas)
        self._generator_optimizer = adam(generator, tuning.generator_rate, tuning.betas)

        def per_member(value: float) -> Tensor:
            return torch.full((len(surrogate.weights),), value, device=surrogate.weights.device)

        self._k, self._steps, self._best_score = per_member(INITIAL_K), per_member(0.0), per_member(torch.inf)
        self.best_step, self.best_m_global = per_member(0.0), per_member(torch.nan)
        self.best_surrogate, self.best_generator = (
            n.weights.detach().clone() for n in (surrogate, generator)
        )
        self.latest = torch.stack([per_member(0.0) for _ in CURVES])

    @property
    def state(self) -> tuple[object, ...]:
        """All that a step changes."""
        best = self._best_score, self.best_step, self.best_m_global, self.best_surrogate, self.best_generator
        optimizers = self._surrogate_optimizer, self._generator_optimizer
        weights = self.surrogate.weights, self.generator.weights
        return self.oracle, *weights, *optimizers, self._k, self._steps, self.latest, *best

    def ask(self, images: Tensor) -> Tensor:
        """The target's answers as distributions, which after rounding they may not be."""
        scores = self.oracle(images.flatten(0, 1)).unflatten(0, images.shape[:2]) + 1e-12
        return scores / scores.sum(-1, keepdim=True)

    def step(self) -> None:
        with torch.no_grad():
            generated = self.generator(self._wanted())
            images = torch.cat([self.noise_like(generated), generated], 1)
            answers = self.ask(images)

        # Errors are (stack, 2): on the noise, and on the generated rows.
        log_scores = self.surrogate(images, training=True).log_softmax(-1)
        absolute = (log_scores.exp() - answers).abs().view(len(images), 2, -1).mean(2)
        errors = absolute
        if self._tuning.loss == "cross-entropy":
            errors = -(answers * log_scores).sum(2).view(len(images), 2, -1).mean(2)
        generated_weight = -self._k if self._tuning.equilibrium else 1.0
        descend(self._surrogate_optimizer, errors[:, 0] + generated_weight * errors[:, 1])

        wanted = self._wanted()
        logits = self.surrogate(self.generator(wanted, training=True), self.surrogate.weights.detach())
        generator_loss = class_loss(logits, wanted)
        descend(self._generator_optimizer, generator_loss)

        with torch.no_grad():
            self._k.add_(GAMMA * errors[:, 0] - errors[:, 1], alpha=LAMBDA).clamp_(0, 1)
            reported = m_global(absolute)
            self.latest.copy_(torch.stack([reported, *absolute.T, generator_loss, self._k]))
            self._keep_if_best(m_global(errors), reported)

    def noise_like(self, images: Tensor) -> Tensor:
        if self._tuning.grain == 0:
            return torch.randn_like(images)
        return (2 * smooth_noise(images.shape, self._tuning.grain, images.device)).tanh()

    def _keep_if_best(self, score: Tensor, reported: Tensor) -> None:
        self._steps += 1
        better = score < self._best_score
        for best, now in (
            (self._best_score, score),
            (self.best_step, self._steps),
            (self.best_m_global, reported),
        ):
            torch.where(better, now, best, out=best)
        for best, network in ((self.best_surrogate, self.surrogate), (self.best_generator, self.generator)):
            torch.where(better[:, None], network.weights, best, out=best)
