"""Algorithm 1 of GAMIN (Aïvodji et al., 2019), for a stack of surrogates and generators."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.gamin.networks import ConditionalGenerator, Network
from leakgrid.core.oracle import Oracle
from leakgrid.utils.images import blur, smooth_noise

BATCH = 64
QUERIES_PER_STEP = 2 * BATCH
GAMMA, LAMBDA, INITIAL_K = 0.5, 0.001, 0.001
CURVES = ("m_global", "noise_error", "generated_error", "generator_loss", "k")
REFIT_RATE, REFIT_ROWS_PER_CLASS = 1e-3, 8
FLOOR = 1e-12

Loss = Literal["cross-entropy", "absolute-error"]
Draw = Callable[[Tensor], Tensor]
"""From wanted classes (stack, batch) to images."""
COMMON_SHARE = 0.9


@dataclass(frozen=True)
class Tuning:
    """A recipe's values for the settings, which `GaminAttack` describes. The defaults are `literal`'s."""

    loss: Loss = "absolute-error"
    surrogate_rate: float = 1e-3
    """Adam's usual rate. At the paper's 1e-5, the generator saturates before the surrogate knows a class."""
    generator_rate: float = 1e-5
    grain: float = 0.0
    equilibrium: bool = True
    refit_steps: int = 0
    samples: int = 1000
    frequency_threshold: float = 0.5
    blur: float = 1.5
    edges: float = 0.5
    centre: bool = False


def adam(network: Network, rate: float) -> torch.optim.Adam:
    return torch.optim.Adam([network.weights], rate, fused=True, capturable=network.weights.is_cuda)


def descend(optimizer: torch.optim.Optimizer, losses: Tensor) -> None:
    """Members share no weights, so the sum gives each the gradient of its own loss."""
    optimizer.zero_grad()
    losses.sum().backward()
    optimizer.step()


def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Each member's cross-entropy."""
    losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return losses.view_as(labels).mean(1)


def m_global(errors: Tensor) -> Tensor:
    """BEGAN's convergence score, from the errors on noise and on generated rows."""
    return errors[:, 0] + (GAMMA * errors[:, 0] - errors[:, 1]).abs()


def distributions(scores: Tensor) -> Tensor:
    """The target's answers, which after rounding may not sum to 1."""
    scores = scores.clamp(min=0) + FLOOR
    return scores / scores.sum(-1, keepdim=True)


def to_bytes(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else (127.5 * images + 128).to(torch.uint8)


def row_errors(logits: Tensor, answers: Tensor, loss: Loss) -> Tensor:
    """How far the surrogate is from each answer."""
    log_scores = logits.log_softmax(-1)
    if loss == "cross-entropy":
        return -(answers * log_scores).sum(-1)
    return (log_scores.exp() - answers).abs().mean(-1)


def by_half(errors: Tensor) -> Tensor:
    """A step's errors as (stack, 2): on the noise, and on the generated rows."""
    return errors.view(len(errors), 2, -1).mean(2)


class Trainer(ABC):
    """What every recipe does: ask the target, follow the convergence score, and draw."""

    def __init__(self, oracle: Oracle, classes: Tensor, tuning: Tuning, surrogate: Network) -> None:
        """`classes` is shaped (members, classes of a member)."""
        self.oracle, self._classes, self._tuning, self.surrogate = oracle, classes, tuning, surrogate
        self._surrogate_optimizer = adam(surrogate, tuning.surrogate_rate)

        def per_member(value: float) -> Tensor:
            return torch.full((len(classes),), value, device=classes.device)

        self._k, self._steps, self._best_score = per_member(INITIAL_K), per_member(0.0), per_member(torch.inf)
        self.best_step, self.best_m_global = per_member(0.0), per_member(torch.nan)
        self.latest = torch.stack([per_member(0.0) for _ in CURVES])
        self.state: list[object] = [oracle, surrogate.weights, self._surrogate_optimizer, self.latest]
        """All that a step changes."""
        self.state += self._k, self._steps, self._best_score, self.best_step, self.best_m_global

    def warm_up(self) -> dict[int, Tensor]:
        """Learn what was asked before the first step. Returns the copies on the way, by answers seen."""
        return {}

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def copy(self) -> Tensor:
        """The weights of the surrogate that gives the answer, as they are now."""

    @abstractmethod
    def _final_generator(self) -> Draw:
        """The generator that gives the answer. It costs no queries."""

    @abstractmethod
    def _picture(self, draw: Draw, place: int) -> tuple[Tensor, Tensor]:
        """Each member's picture of its class at that place, after post-processing and before it."""

    def read_out(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's picture after post-processing and before it, and which samples convince the copy."""
        draw, each = self._final_generator(), self._classes.shape[1]
        with torch.no_grad():
            by_place = [self._picture(draw, place) for place in range(each)]
            processed, raw = (torch.cat(pictures) for pictures in zip(*by_place, strict=True))
            wanted = self._classes.repeat(1, -(-BATCH // each))
            convinced = self.surrogate(draw(wanted), self.copy()).argmax(-1) == wanted
        return processed.clamp(-1, 1), raw, convinced

    def ask(self, images: Tensor) -> Tensor:
        scores = self.oracle(images.flatten(0, 1)).to(images.device)
        return distributions(scores).unflatten(0, images.shape[:2])

    def _places(self) -> Tensor:
        """A batch of places among each member's classes."""
        members, each = self._classes.shape
        return torch.randint(each, (members, BATCH), device=self._classes.device)

    def _filtered(self, samples: Tensor) -> Tensor:
        return torch.stack([_postprocess(member, self._tuning) for member in samples])

    @torch.no_grad()
    def _record(self, errors: Tensor, absolute: Tensor, generator_loss: Tensor) -> Tensor:
        """Record a step. Returns the members for which it is the best so far."""
        self._steps += 1
        self._k.add_(GAMMA * errors[:, 0] - errors[:, 1], alpha=LAMBDA).clamp_(0, 1)
        score, reported = m_global(errors), m_global(absolute)
        self.latest.copy_(torch.stack([reported, *absolute.T, generator_loss, self._k]))
        better = score < self._best_score
        torch.where(better, score, self._best_score, out=self._best_score)
        torch.where(better, self._steps, self.best_step, out=self.best_step)
        torch.where(better, reported, self.best_m_global, out=self.best_m_global)
        return better


class PaperTrainer(Trainer):
    """All state is updated in place and nothing waits for the host, so a CUDA graph can capture `step`."""

    def __init__(
        self, oracle: Oracle, classes: Tensor, tuning: Tuning, surrogate: Network, generator: Network
    ) -> None:
        super().__init__(oracle, classes, tuning, surrogate)
        self.generator = generator
        self._generator_optimizer = adam(generator, tuning.generator_rate)
        self.best_surrogate = surrogate.weights.detach().clone()
        self.best_generator = generator.weights.detach().clone()
        self.state += generator.weights, self._generator_optimizer, self.best_surrogate, self.best_generator

    def step(self) -> None:
        with torch.no_grad():
            generated = self.generator(self._classes.gather(1, self._places()))
            images = torch.cat([self._noise_like(generated), generated], 1)
            answers = self.ask(images)
        better = self._record(*self._train_surrogate(images, answers), self._train_generator())
        for best, network in ((self.best_surrogate, self.surrogate), (self.best_generator, self.generator)):
            torch.where(better[:, None], network.weights.detach(), best, out=best)

    def _train_surrogate(self, images: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """Returns its errors before the update: as it is trained on them, and as absolute errors."""
        logits = self.surrogate(images, training=True)
        errors = by_half(row_errors(logits, answers, self._tuning.loss))
        generated_weight = -self._k if self._tuning.equilibrium else 1.0
        descend(self._surrogate_optimizer, errors[:, 0] + generated_weight * errors[:, 1])
        return errors, by_half(row_errors(logits.detach(), answers, "absolute-error"))

    def _train_generator(self) -> Tensor:
        wanted = self._classes.gather(1, self._places())
        images = self.generator(wanted, training=True)
        # Keras leaves dropout on in a frozen network, and so did the authors.
        loss = class_loss(self.surrogate(images, self.surrogate.weights.detach(), training=True), wanted)
        descend(self._generator_optimizer, loss)
        return loss

    def copy(self) -> Tensor:
        return (self.surrogate.weights.detach() if self._tuning.refit_steps else self.best_surrogate).clone()

    def _final_generator(self) -> Draw:
        if self._tuning.refit_steps == 0:
            return lambda wanted: self.generator(wanted, self.best_generator)
        # The first generator saturates while the surrogate still knows nothing; a fresh one does not.
        # Each member has its own, or the pictures would depend on which classes share a stack.
        shape, classes, members = self.surrogate.shape, self.surrogate.classes, len(self._classes)
        fresh = ConditionalGenerator(shape, classes, members, self._classes.device, torch.float32)
        fresh.blank()
        optimizer, weights = adam(fresh, REFIT_RATE), self.surrogate.weights.detach()
        wanted = self._classes.repeat(1, REFIT_ROWS_PER_CLASS)
        for _ in range(self._tuning.refit_steps):
            images = fresh(wanted)
            # Under noise, only a pattern that convinces in any setting survives.
            descend(optimizer, class_loss(self.surrogate(images + self._noise_like(images), weights), wanted))
        return fresh

    def _picture(self, draw: Draw, place: int) -> tuple[Tensor, Tensor]:
        wanted = self._classes[:, place, None].expand(-1, self._tuning.samples)
        samples = torch.cat([draw(part) for part in wanted.split(BATCH, 1)], 1)
        return self._filtered(samples).median(1).values, samples.median(1).values

    def _noise_like(self, images: Tensor) -> Tensor:
        if self._tuning.grain == 0:
            return torch.randn_like(images)
        return (2 * smooth_noise(images.shape, self._tuning.grain, images.device)).tanh()


def _postprocess(samples: Tensor, tuning: Tuning) -> Tensor:
    """The paper's filters (section 3.3) on (samples, channels, height, width). A setting of 0 skips one."""
    if tuning.frequency_threshold:
        samples = _common_frequencies(samples, tuning.frequency_threshold)
    samples = blur(samples, tuning.blur)
    if tuning.edges:
        samples = samples + tuning.edges * (samples - blur(samples, 1.0))
    return samples


def _common_frequencies(samples: Tensor, threshold: float) -> Tensor:
    """Keep a frequency that is present in nine samples of ten: above the threshold times the median one."""
    spectra = torch.fft.fft2(samples)
    strengths = spectra.abs()
    present = strengths >= threshold * strengths.flatten(-2).median(-1).values[..., None, None]
    return torch.fft.ifft2(spectra * (present.float().mean(0) >= COMMON_SHARE)).real
