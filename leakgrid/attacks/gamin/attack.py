"""Aïvodji et al., "GAMIN: An Adversarial Approach to Black-Box Model Inversion" (2019)."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from math import prod
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from tqdm.auto import tqdm

from leakgrid.attacks.gamin import networks
from leakgrid.attacks.gamin.guided import GuidedTrainer
from leakgrid.attacks.gamin.schedule import Schedule, SearchRound, search_priors
from leakgrid.attacks.gamin.training import BATCH, CURVES, QUERIES_PER_STEP, Loss, PaperTrainer, Tuning
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion
from leakgrid.utils.devices import GraphedStep, has_bfloat16, stack_size, without_denormals
from leakgrid.utils.progress import resumable

IMPROVED = Tuning(
    loss="cross-entropy",
    grain=1.5,
    equilibrium=False,
    refit_steps=30,
    blur=1.25,
    samples=64,
    frequency_threshold=0.0,
    edges=0.0,
    centre=True,
)
GUIDED = replace(IMPROVED, surrogate_rate=4e-3, generator_rate=0.1, samples=192, blur=0.5, centre=False)
RECIPES = {"guided": GUIDED, "improved": IMPROVED, "literal": Tuning()}
UNGUIDED_SETTINGS = "grain", "equilibrium", "refit_steps"
"""They shape noise, a loss and a generator that the guided recipe does not have."""
CURVE_POINTS = 100
MOST_WASTED = 0.05
PAPER_SIDE = 28
QUERIES_SETTING = "Rows sent to the model, all classes together."
GENERATOR_BYTES, SURROGATE_BYTES_PER_PIXEL = 6e7, 7e4
GENERATOR_CPU_SECONDS, SURROGATE_CPU_SECONDS_PER_PIXEL = 0.1, 1e-4
"""Of one class's step."""
GUIDED_CPU_SECONDS, GUIDED_CPU_SECONDS_PER_STEP = 8, 0.05
"""Of one class."""


@dataclass(frozen=True)
class StackResult:
    pictures: dict[int, Tensor]
    """By step, one picture for each of the stack's classes."""
    raw: Tensor
    diagnostics: dict[str, Tensor]
    """One value per member."""
    curves: dict[int, Tensor]
    """By step, (curves, members)."""
    surrogate: networks.Network
    copies: dict[int, Tensor]
    """By queries spent, the surrogate's weights."""

    def summed_scores(self, queries: int, rows: Tensor) -> Tensor:
        weights = self.copies[queries]
        for_each = rows.to(weights.device).expand(len(weights), *rows.shape)
        return _scores(self.surrogate, weights, for_each).sum(0).to(rows.device)


class GaminAttack(SelectiveInversion):
    """What `gamin` and `gamin-shared` share: the settings, the budget, the read-out and the diagnostics."""

    architectures: ClassVar[tuple[type[networks.Network], type[networks.Network]]]
    """The surrogate and the generator of the literal and the improved recipe. The guided one has its own."""

    recipe: Literal["guided", "improved", "literal"] = Field(
        "guided",
        description="Gives the settings left unset. Grain, equilibrium or refit_steps imply improved.",
    )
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

    @model_validator(mode="before")
    @classmethod
    def _recipe_of_the_settings(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(given.get(name) is not None for name in UNGUIDED_SETTINGS):
            return {"recipe": "improved"} | given
        return given

    @model_validator(mode="after")
    def _every_setting_acts(self) -> Self:
        idle = [name for name in UNGUIDED_SETTINGS if getattr(self, name) is not None]
        if idle and self.recipe == "guided":
            raise ValueError(
                f"{idle[0]} does nothing in the guided recipe; it belongs to improved and literal"
            )
        return self

    @property
    def knowledge(self) -> str:
        return "prior: strokes, objects or textures" if self.recipe == "guided" else super().knowledge

    @abstractmethod
    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        """The classes of each stack to train, shaped (members, classes of a member)."""

    def tuning(self, shape: tuple[int, ...]) -> Tuning:
        recipe, scale = RECIPES[self.recipe], min(shape[1:]) / PAPER_SIDE
        given = {f.name: value for f in fields(Tuning) if (value := getattr(self, f.name, None)) is not None}
        return replace(replace(recipe, grain=recipe.grain * scale, blur=recipe.blur * scale), **given)

    def precision(self, device: torch.device) -> str:
        return "bfloat16" if self.execution == "fast" and has_bfloat16(device) else "float32"

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        stacks, searches = self.stacks(challenge), []
        if self.recipe == "guided":
            searches = search_priors(oracle, challenge, needed=self.minimum_queries(len(challenge.wanted)))
        searched = oracle.used
        while True:
            try:
                return self._invert(oracle, challenge, stacks, searches)
            except torch.OutOfMemoryError:
                # Starting again with much of the budget gone would pass a weak attack off as a full one.
                if len(stacks[0]) == 1 or oracle.used - searched > MOST_WASTED * self.queries:
                    raise
                stacks = [half for stack in stacks for half in stack.chunk(2)]

    def _invert(
        self, oracle: Oracle, challenge: InversionChallenge, stacks: list[Tensor], searches: list[SearchRound]
    ) -> Inverted:
        schedule = Schedule(oracle, sum(map(len, stacks)), searches)
        results = [self._attack_stack(oracle, challenge, classes, schedule) for classes in stacks]

        by_member = {key: torch.cat([r.diagnostics[key] for r in results]) for key in results[0].diagnostics}
        to_best = [schedule.spent(int(step)) for step in by_member.pop("best_step")]
        diagnostics = {name: values.mean().item() for name, values in by_member.items()}
        if self.classes and schedule.members == len(self.classes):
            for name in ("fidelity", "m_global"):
                columns = (f"{name}_of_{chosen}" for chosen in self.classes)
                diagnostics.update(zip(columns, by_member[name].tolist(), strict=True))
        diagnostics["queries_to_best"] = round(sum(to_best) / len(to_best))
        spent = torch.tensor([schedule.spent(step) for step in results[0].curves], dtype=torch.float64)
        curves = torch.cat([torch.stack(list(result.curves.values())) for result in results], 2).mean(2).cpu()
        pictures = {step: torch.cat([r.pictures[step] for r in results]) for step in results[0].pictures}
        if self.tuning(challenge.shape).centre:
            pictures = {step: (drawn - drawn.mean(0)).clamp(-1, 1) for step, drawn in pictures.items()}

        def mean_scores(queries: int, rows: Tensor) -> Tensor:
            return torch.stack([r.summed_scores(queries, rows) for r in results]).sum(0) / schedule.members

        return Inverted(
            snapshots={schedule.spent(step): drawn for step, drawn in pictures.items()},
            raw=torch.cat([result.raw for result in results]),
            diagnostics=diagnostics,
            curves={name: torch.stack([spent, curves[:, at].double()], 1) for at, name in enumerate(CURVES)},
            copies={queries: partial(mean_scores, queries) for queries in results[0].copies},
        )

    def start(
        self, oracle: Oracle, challenge: InversionChallenge, classes: Tensor, schedule: Schedule | None = None
    ) -> tuple[GuidedTrainer | PaperTrainer, Callable[[], None]]:
        """The networks for one stack of classes, and the call that trains them for a step.

        Only the guided recipe needs the schedule.
        """
        device, tuning = challenge.device, self.tuning(challenge.shape)
        dtype = getattr(torch, self.precision(device))
        layout = challenge.shape, challenge.classes, len(classes), device, dtype
        if self.recipe == "guided":
            assert schedule is not None
            guided = GuidedTrainer(oracle, classes, tuning, networks.PatchSurrogate(*layout), schedule)
            return guided, guided.step
        trainer = PaperTrainer(oracle, classes, tuning, *(kind(*layout) for kind in self.architectures))
        capture = self.execution == "fast" and device.type == "cuda" and oracle.capturable
        return trainer, GraphedStep(trainer.step, capture, oracle)

    @without_denormals()
    def _attack_stack(
        self, oracle: Oracle, challenge: InversionChallenge, classes: Tensor, schedule: Schedule
    ) -> StackResult:
        trainer, train = self.start(oracle, challenge, classes, schedule)
        steps, read_outs, copied = schedule.steps, schedule.read_outs(), schedule.copies()
        pictures: dict[int, Tensor] = {}
        curves: dict[int, Tensor] = {}
        last: dict[str, Tensor] = {}
        copies = {schedule.wasted + seen: weights for seen, weights in trainer.warm_up().items()}
        left = resumable(f"gamin {classes.tolist()}", steps, *trainer.state, pictures, curves, copies, last)
        for done in tqdm(left, self.name, steps, unit="step", delay=10, leave=False, disable=None):
            train()
            step = done + 1
            if step % max(1, steps // CURVE_POINTS) == 0:
                curves[step] = trainer.latest.clone()
            if step in copied:
                copies[schedule.spent(step)] = trainer.copy()
            if step in read_outs:
                pictures[step], last["raw"], last["convinced"] = trainer.read_out()

        with torch.no_grad():
            size = len(classes), schedule.fidelity_rows, *challenge.shape
            noise = 2 * torch.rand(size, device=challenge.device) - 1
            theirs = trainer.ask(noise)
            ours = _scores(trainer.surrogate, copies[schedule.spent(steps)], noise)
        diagnostics = {
            "fidelity": 1 - (ours - theirs).abs().sum(2).mean(1) / 2,
            "fidelity_mae": 1 - (ours - theirs).abs().mean((1, 2)),
            "agreement": (ours.argmax(2) == theirs.argmax(2)).float().mean(1),
            "combined_accuracy": last["convinced"].float().mean(1),
            "m_global": trainer.best_m_global,
            "best_step": trainer.best_step,
        }
        return StackResult(pictures, last["raw"], diagnostics, curves, trainer.surrogate, copies)


@torch.no_grad()
def _scores(surrogate: networks.Network, weights: Tensor, images: Tensor) -> Tensor:
    return torch.cat([surrogate(part, weights) for part in images.split(BATCH, 1)], 1).softmax(-1)


class Gamin(GaminAttack):
    """GAMIN (Aïvodji et al., 2019): a surrogate and a generator per class, by default with a prior."""

    name = "gamin"
    architectures = networks.PaperSurrogate, networks.PaperGenerator
    smallest_side = networks.PaperSurrogate.SMALLEST_SIDE

    queries: int = Field(12_800_000, gt=0, le=10**10, description=QUERIES_SETTING)

    def minimum_queries(self, classes: int) -> int:
        return classes * (QUERIES_PER_STEP + BATCH)

    def cpu_seconds(self, shape: tuple[int, ...], classes: int) -> float:
        if self.recipe == "guided":
            members, steps = len(self.classes or range(classes)), self.queries / QUERIES_PER_STEP
            return GUIDED_CPU_SECONDS * members + GUIDED_CPU_SECONDS_PER_STEP * steps
        step = GENERATOR_CPU_SECONDS + SURROGATE_CPU_SECONDS_PER_PIXEL * prod(shape[1:])
        return step * self.queries / QUERIES_PER_STEP

    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        member = GENERATOR_BYTES + SURROGATE_BYTES_PER_PIXEL * prod(challenge.shape[1:])
        # On a CPU, stacked convolutions are slower than a loop.
        stacked = self.execution == "fast" and challenge.device.type == "cuda"
        size = stack_size(member, challenge.device) if stacked else 1
        return list(challenge.wanted[:, None].split(size))


class GaminShared(GaminAttack):
    """GAMIN with one surrogate and one generator for all classes, by default with a prior. Quick on a CPU."""

    name = "gamin-shared"
    architectures = networks.DenseSurrogate, networks.ConditionalGenerator

    queries: int = Field(128_000, gt=0, le=10**10, description=QUERIES_SETTING)

    def minimum_queries(self, classes: int) -> int:
        return QUERIES_PER_STEP + BATCH

    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        return [challenge.wanted[None]]
