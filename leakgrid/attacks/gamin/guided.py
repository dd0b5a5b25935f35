"""GAMIN's loop with no answer wasted, and with a generator that is tied to a prior.

The attacker holds no outside data. It does assume that pictures are pen strokes, solid objects or smooth
textures, and the model's answers choose among those: see `attacks.priors`.
"""

from dataclasses import replace
from math import ceil, prod

import torch
from torch import Tensor

from leakgrid.attacks.gamin.networks import PatchSurrogate
from leakgrid.attacks.gamin.schedule import Schedule, SearchRound
from leakgrid.attacks.gamin.training import (
    BATCH,
    FLOOR,
    QUERIES_PER_STEP,
    Draw,
    Trainer,
    Tuning,
    by_half,
    class_loss,
    descend,
    row_errors,
    to_bytes,
)
from leakgrid.attacks.priors.pictures import KINDS, Prior
from leakgrid.core.oracle import Oracle

MODES = 48
FIRST_SPREAD, FIRST_LOG_DEVIATION = 0.7, -0.7
MOST_PIXELS = 2**27
"""Of one member, at a byte each. Beyond that the newest rows replace the oldest."""
SURROGATE_UPDATES, GENERATOR_UPDATES_PER_CLASS = 350, 11
"""While the answers grow by a factor of e. So an early checkpoint is as well trained as a short run."""
FEWEST_SURROGATE_UPDATES, MOST_UPDATES = 3, 48
WARM_UP_UPDATES = 60
EXPONENTS, LEAST_LEAD = (1 / 4, 1 / 2, 1, 2, 4, 8, 16), 0.2
"""Answers are raised to the least exponent that leaves the top class so far from even, towards certain."""
MOST_ZEROS, SHARPENING = 0.2, 2
"""More zeros show that a defense has cut or drowned the small scores. Answers are then sharpened instead."""
LOGIT_SPREAD, DIVERGENCE = 1.4, 0.04
"""The generator's loss: logits are scaled to this deviation, and leaving the prior costs this much a nat."""
JITTER = 0.4


class CodeMixture:
    """The generator: for each class, a mixture of Gaussians over the codes of a prior.

    A network would settle on one way to draw each class. Modes that learn apart keep many, and their mean is
    nearer to the class's.
    """

    def __init__(self, classes: Tensor, code_size: int) -> None:
        """`classes` is shaped (members, classes of a member). Calls name a class by its place there."""
        means = FIRST_SPREAD * torch.randn(*classes.shape, MODES, code_size, device=classes.device)
        self.weights = torch.cat([means, torch.full_like(means, FIRST_LOG_DEVIATION)], -1).requires_grad_()
        self._members = torch.arange(len(classes), device=classes.device)[:, None]

    def __call__(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """A code for each of the (members, batch) places, and its mode's KL divergence from the prior."""
        means, logs = self.weights[self._members, places, torch.randint_like(places, MODES)].chunk(2, -1)
        divergence = (means.square() + (2 * logs).exp() - 1 - 2 * logs).sum(-1) / 2
        return means + logs.exp() * torch.randn_like(means), divergence


class ReplayBuffer:
    """The answers that have been paid for, kept so that each can teach many times."""

    def __init__(self, rows: int, surrogate: PatchSurrogate) -> None:
        members, device, shape = len(surrogate.weights), surrogate.weights.device, surrogate.small_shape
        self._capacity = min(rows, MOST_PIXELS // prod(shape))
        self._images = torch.zeros(members, self._capacity, *shape, dtype=torch.uint8, device=device)
        self._answers = torch.zeros(members, self._capacity, surrogate.classes, device=device)
        self._members, self._added = torch.arange(members, device=device)[:, None], torch.tensor(0)
        self.state = self._images, self._answers, self._added

    @property
    def added(self) -> int:
        return int(self._added)

    def add(self, images: Tensor, answers: Tensor) -> None:
        """Shaped (members, rows, ...), or (1, rows, ...) if all members get the same."""
        count = min(images.shape[1], self._capacity)
        places = (self.added + torch.arange(count, device=images.device)) % self._capacity
        self._images[:, places] = to_bytes(images[:, -count:])
        self._answers[:, places] = answers[:, -count:].float()
        self._added += count

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        size = (len(self._members), count)
        places = torch.randint(min(self.added, self._capacity), size, device=self._members.device)
        return self._images[self._members, places] / 127.5 - 1, self._answers[self._members, places]


class GuidedTrainer(Trainer):
    surrogate: PatchSurrogate

    def __init__(
        self, oracle: Oracle, classes: Tensor, tuning: Tuning, surrogate: PatchSurrogate, schedule: Schedule
    ) -> None:
        super().__init__(oracle, classes, tuning, surrogate)
        self._searches = schedule.searches
        self._average = surrogate.weights.detach().clone()
        """A running mean of the surrogate's weights. It is the better copy, and it teaches the generator."""
        self._generators = {kind: CodeMixture(classes, kind.code_size(surrogate.shape)) for kind in KINDS}
        weights = [each.weights for each in self._generators.values()]
        self._generator_optimizer = torch.optim.Adam(weights, tuning.generator_rate, fused=True)
        searched = sum(len(search.images) for search in self._searches.values())
        self._buffer = ReplayBuffer(searched + QUERIES_PER_STEP * schedule.steps, surrogate)
        self._progress: dict[str, float] = {"steps": 0, "updates": 0, "exponent": EXPONENTS[0]}
        self.state += self._average, *weights, self._generator_optimizer, *self._buffer.state, self._progress

    def warm_up(self) -> dict[int, Tensor]:
        search, copies = self._searches[0], {}
        count = len(search.images)
        for end in [end for end in (count // 4, count // 2) if end >= 2 * BATCH]:
            self._remember(search, slice(self._buffer.added, end))
            self._train_surrogate(WARM_UP_UPDATES)
            copies[end] = self.copy()
        self._remember(search, slice(self._buffer.added, count))
        return copies

    def step(self) -> None:
        if (done := int(self._progress["steps"])) and done in self._searches:
            self._remember(self._searches[done], slice(None))
            self._train_surrogate(WARM_UP_UPDATES)
        self._progress["steps"] += 1

        with torch.no_grad():
            prior, count = self._prior(), len(self._classes) * BATCH
            # Real rows stray from any one style, so the copy must see some that do.
            noise = prior.draw(prior.codes(count), prior.style + JITTER * prior.restylings(count))
            generated, _ = self._generate(self._prior(), self._places())
            images = torch.cat([noise.view_as(generated), generated], 1)
            answers, logits = self.ask(images), self._logits(images)
            self._buffer.add(self.surrogate.shrink(images), answers)
            errors, absolute = (
                by_half(row_errors(logits / self._progress["exponent"], answers, loss))
                for loss in (self._tuning.loss, "absolute-error")
            )

        growth = QUERIES_PER_STEP / self._buffer.added
        updates = max(round(SURROGATE_UPDATES * growth), FEWEST_SURROGATE_UPDATES)
        self._train_surrogate(min(updates, MOST_UPDATES))
        with torch.no_grad():  # So that a hesitant model pulls the generator as hard as a sure one.
            spread = self._logits(images[:, :BATCH]).std(2).mean(1).clamp(min=1e-6)[:, None, None]
        updates = ceil(GENERATOR_UPDATES_PER_CLASS * max(self._classes.shape[1], 3) * growth)
        losses = [self._train_generator(LOGIT_SPREAD / spread) for _ in range(min(updates, MOST_UPDATES))]
        self._record(errors, absolute, losses[-1])

    def copy(self) -> Tensor:
        weights = self._average.clone()
        for tensor in self.surrogate.layers(weights)[-1]:
            tensor /= self._progress["exponent"]
        return weights

    def _final_generator(self) -> Draw:
        def draw(wanted: Tensor) -> Tensor:
            places = (wanted[..., None] == self._classes[:, None]).int().argmax(-1)
            return self._generate(next(iter(self._mixture)), places)[0]

        return draw

    def _picture(self, draw: Draw, place: int) -> tuple[Tensor, Tensor]:
        """The mean of the half of the samples that convince the surrogate most, over the mixture's priors."""
        wanted, pictures = self._classes[:, place, None].expand(-1, self._tuning.samples), []
        places = torch.full_like(wanted, place)
        for prior, weight in self._mixture.items():
            parts = [self._generate(prior, part)[0] for part in places.split(BATCH, 1)]
            scores = torch.cat([self._logits(part).log_softmax(-1) for part in parts], 1)
            best = scores.gather(2, wanted[..., None]).topk(ceil(self._tuning.samples / 2), 1).indices
            samples = torch.cat(parts, 1).take_along_dim(best[..., None, None], 1)
            pictures.append(weight * torch.stack([self._filtered(samples).mean(1), samples.mean(1)]))
        processed, raw = torch.stack(pictures).sum(0)
        return processed, raw

    @property
    def _mixture(self) -> dict[Prior, float]:
        latest = max(start for start in self._searches if start < self._progress["steps"])
        return self._searches[latest].mixture

    def _prior(self) -> Prior:
        mixture = self._mixture
        return list(mixture)[int(torch.tensor(list(mixture.values())).multinomial(1))]

    def _logits(self, images: Tensor) -> Tensor:
        return self.surrogate(images, self._average)

    def _generate(self, prior: Prior, places: Tensor) -> tuple[Tensor, Tensor]:
        codes, divergence = self._generators[prior.kind](places)
        return prior.draw(codes.flatten(0, 1)).unflatten(0, places.shape), divergence

    def _remember(self, search: SearchRound, rows: slice) -> None:
        """Keep those answers, and soften all answers as far as these allow while a class still leads.

        The runners-up then teach the surrogate too, and they hold most of what an answer tells.
        """
        if not len(answers := search.answers[rows]):
            return
        self._buffer.add(search.images[None, rows], answers[None])
        even = 1 / answers.shape[1]
        leads = {e: ((e * answers.log()).softmax(1).amax(1).mean() - even) / (1 - even) for e in EXPONENTS}
        exponent = next((e for e, lead in leads.items() if lead >= LEAST_LEAD), EXPONENTS[-1])
        damaged = (answers < 2 * FLOOR).float().mean() > MOST_ZEROS
        self._progress["exponent"] = max(exponent, SHARPENING) if damaged else exponent

    def _train_surrogate(self, updates: int) -> None:
        for _ in range(updates):
            images, answers = self._buffer.sample(BATCH)
            softened = (self._progress["exponent"] * answers.log()).softmax(-1)
            errors = row_errors(self.surrogate(images), softened, self._tuning.loss)
            descend(self._surrogate_optimizer, errors.mean(1))
            self._progress["updates"] += 1
            self._average.lerp_(self.surrogate.weights.detach(), 1 / (1 + self._progress["updates"] / 12))

    def _train_generator(self, scale: Tensor) -> Tensor:
        places = self._places()
        images, divergence = self._generate(replace(self._prior(), shape=self.surrogate.small_shape), places)
        loss = class_loss(scale * self._logits(images), self._classes.gather(1, places))
        descend(self._generator_optimizer, loss + DIVERGENCE * divergence.mean(1))
        return loss.detach()
