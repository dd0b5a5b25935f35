"""What `gamin` and `gamin-shared` share: the settings, the budget, the read-out and the diagnostics."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from tqdm.auto import tqdm

from leakgrid.attacks.gamin.networks import ConditionalGenerator, StackedNetwork
from leakgrid.attacks.gamin.postprocessing import postprocess
from leakgrid.attacks.gamin.training import (
    BATCH,
    CURVES,
    QUERIES_PER_STEP,
    Loss,
    Trainer,
    Tuning,
    adam,
    class_loss,
    descend,
)
from leakgrid.core.devices import GraphedStep, has_bfloat16, without_denormals
from leakgrid.core.oracle import Oracle
from leakgrid.core.progress import resumable
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints

LITERAL = Tuning(
    loss="cross-entropy",
    surrogate_rate=1e-5,
    generator_rate=1e-5,
    betas=(0.99, 0.99),
    grain=0.0,
    equilibrium=True,
    refit_steps=0,
    samples=1000,
    frequency_threshold=0.5,
    blur=1.0,
    edges=0.5,
    centre=False,
)
IMPROVED = replace(
    LITERAL,
    surrogate_rate=1e-3,
    betas=(0.9, 0.999),
    grain=1.5,
    equilibrium=False,
    refit_steps=30,
    blur=1.25,
    samples=64,
    frequency_threshold=0.0,
    edges=0.0,
    centre=True,
)
REFIT_RATE, REFIT_ROWS_PER_CLASS = 1e-3, 8
CURVE_POINTS = 100
MOST_WASTED = 0.05
PAPER_SIDE = 28

Draw = Callable[[Tensor], Tensor]
"""From wanted classes (stack, batch) to images."""


@dataclass(frozen=True)
class StackResult:
    pictures: dict[int, Tensor]
    """By step, one picture for each of the stack's classes."""
    raw: Tensor
    diagnostics: dict[str, Tensor]
    """One value per member."""
    curves: dict[int, Tensor]
    """By step, (curves, members)."""


class GaminAttack(SelectiveInversion):
    surrogate: ClassVar[Callable[..., StackedNetwork]]
    generator: ClassVar[Callable[..., StackedNetwork]]

    recipe: Literal["improved", "literal"] = Field("improved", description="Gives the settings left unset.")
    loss: Loss | None = Field(None, description="The surrogate's: the paper's text, or its authors' code.")
    surrogate_rate: float | None = Field(None, gt=0, description="The surrogate's learning rate.")
    generator_rate: float | None = Field(None, gt=0, description="The generator's learning rate.")
    grain: float | None = Field(
        None, ge=0, description="Smoothing of the noise queries, in pixels; 0 is white."
    )
    equilibrium: bool | None = Field(None, description="BEGAN's loss; if false, generated rows teach too.")
    refit_steps: int | None = Field(
        None, ge=0, description="Fit a fresh generator to the surrogate; 0 takes the best checkpoint's."
    )
    samples: int | None = Field(None, ge=1, le=10_000, description="Generated images behind each picture.")
    frequency_threshold: float | None = Field(
        None, ge=0, description="Of the common-frequency filter; 0 is off."
    )
    blur: float | None = Field(None, ge=0, description="The Gaussian blur's sigma, in pixels; 0 is off.")
    edges: float | None = Field(None, ge=0, description="Strength of the edge filter; 0 is off.")
    centre: bool | None = Field(None, description="Take off what the pictures of all classes share.")
    execution: Literal["fast", "plain"] = Field(
        "fast", description="Plain: one class at a time, in float32, with no CUDA graph."
    )

    @abstractmethod
    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        """The classes of each stack to train, shaped (members, classes of a member)."""

    def tuning(self, shape: tuple[int, ...]) -> Tuning:
        recipe, scale = LITERAL if self.recipe == "literal" else IMPROVED, min(shape[1:]) / PAPER_SIDE
        given = {f.name: value for f in fields(Tuning) if (value := getattr(self, f.name, None)) is not None}
        return replace(replace(recipe, grain=recipe.grain * scale, blur=recipe.blur * scale), **given)

    def precision(self, device: torch.device) -> str:
        return "bfloat16" if self.execution == "fast" and has_bfloat16(device) else "float32"

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        stacks = self.stacks(challenge)
        while True:
            try:
                return self._invert(oracle, challenge, stacks)
            except torch.OutOfMemoryError:
                # Starting again with much of the budget gone would pass a weak attack off as a full one.
                if len(stacks[0]) == 1 or oracle.used > MOST_WASTED * self.queries:
                    raise
                stacks = [half for stack in stacks for half in stack.chunk(2)]

    def _invert(self, oracle: Oracle, challenge: InversionChallenge, stacks: list[Tensor]) -> Inverted:
        members, wasted = sum(map(len, stacks)), oracle.used
        share = oracle.remaining // members
        fidelity_rows = min(max(share // 100, BATCH), 1024)
        steps = (share - fidelity_rows) // QUERIES_PER_STEP
        results = [self._attack_stack(oracle, challenge, classes, steps, fidelity_rows) for classes in stacks]

        per_step = QUERIES_PER_STEP * members
        by_member = {
            name: torch.cat([r.diagnostics[name] for r in results]) for name in results[0].diagnostics
        }
        diagnostics = {name: values.mean().item() for name, values in by_member.items()}
        if self.classes and members == len(self.classes):
            for name in ("fidelity", "m_global"):
                columns = (f"{name}_of_{chosen}" for chosen in self.classes)
                diagnostics.update(zip(columns, by_member[name].tolist(), strict=True))
        diagnostics["queries_to_best"] = round(diagnostics.pop("best_step") * per_step)
        logged = list(results[0].curves)
        spent = per_step * torch.tensor(logged, dtype=torch.float64)
        curves = torch.cat([torch.stack(list(result.curves.values())) for result in results], 2).mean(2).cpu()
        pictures = {step: torch.cat([r.pictures[step] for r in results]) for step in results[0].pictures}
        if self.tuning(challenge.shape).centre:
            pictures = {step: (drawn - drawn.mean(0)).clamp(-1, 1) for step, drawn in pictures.items()}
        return Inverted(
            {wasted + step * per_step: drawn for step, drawn in pictures.items()},
            torch.cat([result.raw for result in results]),
            diagnostics,
            {
                name: torch.stack([spent, curve.double()], 1)
                for name, curve in zip(CURVES, curves.T, strict=True)
            },
        )

    def start(
        self, oracle: Oracle, challenge: InversionChallenge, classes: Tensor
    ) -> tuple[Trainer, GraphedStep]:
        """The networks for one stack of classes, and the call that trains them for a step."""
        device = challenge.device
        layout = (
            challenge.shape,
            challenge.classes,
            len(classes),
            device,
            getattr(torch, self.precision(device)),
        )

        def wanted() -> Tensor:
            return classes.gather(1, torch.randint(classes.shape[1], (len(classes), BATCH), device=device))

        networks = type(self).surrogate(*layout), type(self).generator(*layout)
        trainer = Trainer(oracle, *networks, wanted, self.tuning(challenge.shape))
        capture = self.execution == "fast" and device.type == "cuda" and oracle.capturable
        return trainer, GraphedStep(trainer.step, capture, oracle)

    @without_denormals()
    def _attack_stack(
        self, oracle: Oracle, challenge: InversionChallenge, classes: Tensor, steps: int, fidelity_rows: int
    ) -> StackResult:
        trainer, train = self.start(oracle, challenge, classes)
        tuning, read_outs = self.tuning(challenge.shape), checkpoints(steps, earliest=8)
        pictures: dict[int, Tensor] = {}
        curves: dict[int, Tensor] = {}
        last: dict[str, Tensor] = {}
        left = resumable(f"gamin {classes.tolist()}", steps, *trainer.state, pictures, curves, last)
        for done in tqdm(left, self.name, steps, unit="step", delay=10, leave=False, disable=None):
            train()
            step = done + 1
            if step % max(1, steps // CURVE_POINTS) == 0:
                curves[step] = trainer.latest.clone()
            if step in read_outs:
                weights, draw = _read_out(trainer, challenge, classes, tuning)
                pictures[step], last["raw"] = _pictures(draw, classes, tuning)
                with torch.no_grad():
                    wanted = classes.repeat(1, -(-BATCH // classes.shape[1]))
                    last["convinced"] = trainer.surrogate(draw(wanted), weights).argmax(-1) == wanted
                last["weights"] = weights.clone()

        with torch.no_grad():
            noise = 2 * torch.rand(len(classes), fidelity_rows, *challenge.shape, device=challenge.device) - 1
            theirs = trainer.ask(noise)
            parts = [trainer.surrogate(part, last["weights"]) for part in noise.split(BATCH, 1)]
            ours = torch.cat(parts, 1).softmax(-1)
        diagnostics = {
            "fidelity": 1 - (ours - theirs).abs().sum(2).mean(1) / 2,
            "fidelity_mae": 1 - (ours - theirs).abs().mean((1, 2)),
            "agreement": (ours.argmax(2) == theirs.argmax(2)).float().mean(1),
            "combined_accuracy": last["convinced"].float().mean(1),
            "m_global": trainer.best_m_global,
            "best_step": trainer.best_step,
        }
        return StackResult(pictures, last["raw"], diagnostics, curves)


def _read_out(
    trainer: Trainer, challenge: InversionChallenge, classes: Tensor, tuning: Tuning
) -> tuple[Tensor, Draw]:
    """The surrogate's weights and the generator that give the answer. It costs no queries."""
    if tuning.refit_steps == 0:
        return trainer.best_surrogate, lambda wanted: trainer.generator(wanted, trainer.best_generator)
    # The first generator saturates while the surrogate still knows nothing; a fresh one does not.
    # Each member has its own, or the pictures would depend on which classes share a stack.
    members = len(classes)
    fresh = ConditionalGenerator(challenge.shape, challenge.classes, members, challenge.device, torch.float32)
    fresh.blank()
    optimizer, weights = adam(fresh, REFIT_RATE), trainer.surrogate.weights.detach()
    wanted = classes.repeat(1, REFIT_ROWS_PER_CLASS)
    for _ in range(tuning.refit_steps):
        images = fresh(wanted)
        # Under noise, only a pattern that convinces in any setting survives.
        descend(
            optimizer, class_loss(trainer.surrogate(images + trainer.noise_like(images), weights), wanted)
        )
    return weights, fresh


@torch.no_grad()
def _pictures(draw: Draw, classes: Tensor, tuning: Tuning) -> tuple[Tensor, Tensor]:
    """Each class's picture after post-processing, and before it."""
    processed, raw = [], []
    for column in classes.T:
        wanted = column[:, None].expand(-1, tuning.samples)
        samples = torch.cat([draw(part) for part in wanted.split(BATCH, 1)], 1)
        processed += [postprocess(s, tuning.frequency_threshold, tuning.blur, tuning.edges) for s in samples]
        raw += list(samples.median(1).values)
    return torch.stack(processed), torch.stack(raw)
