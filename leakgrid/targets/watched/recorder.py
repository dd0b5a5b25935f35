"""Keep what the audit needs of every step of a DP-SGD loop, and turn some steps into trials.

In a trial, canaries take the place of the rows' gradients. They show what the loop does to a row far worse
than any that the data holds (after Nasr et al., 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.trace import Trace
from leakgrid.targets.watched.copies import Copies
from leakgrid.targets.watched.draws import Draws

CANARY_CLIPS = 1e5
"""A canary's norm, in clipping norms. It must still stand out when it is averaged over a large batch."""
LARGEST_CLIP = 1e9
"""Beyond this, squaring a canary would overflow."""
SAMPLED_VALUES = 256
FIRST_TRIALS, FIRST_VALUES = 24, 4000
"""Enough trials, and values of noise in them, for a first measurement."""
CROWD, BLANK, SINGLE = range(3)
"""Every row of the batch is a canary, or none is, or one is."""
KINDS = CROWD, SINGLE, BLANK, SINGLE
"""Trials take these in turn. One canary alone is faint, and needs more of them."""


class Declared(NamedTuple):
    """What the loop says that it does in a step."""

    noise_multiplier: float
    clip: float
    divisor: float
    """The noisy sum is divided by this."""

    @property
    def unit(self) -> float:
        return min(self.clip, LARGEST_CLIP)


class Part(NamedTuple):
    """One backward pass of a step."""

    rows: int
    canaries: int
    contents: Sequence[bytes]


@dataclass
class Step:
    kind: int | None
    """None unless it is a trial."""
    parameters: Sequence[Tensor]
    """Those that are not frozen."""
    parts: list[Part] = field(default_factory=list)
    bound: float | None = None
    row_reach: float = 0.0
    canary_reach: float = 1.0
    largest: float = 0.0
    total: Sequence[Tensor] | None = None
    """The sum that got the noise, if it was found to be that of the clipped rows."""

    @property
    def canaries(self) -> int:
        return sum(part.canaries for part in self.parts)

    def take(self, rows: int, contents: Sequence[bytes] = ()) -> int:
        """Count one more part of the batch. Gives how many of its rows are to be canaries."""
        count = rows if self.kind == CROWD else min(rows, 1 - self.canaries) if self.kind == SINGLE else 0
        self.parts.append(Part(rows, count, contents))
        return count


class Recorder:
    """It knows no library: something else plants the canaries and hands over the gradients."""

    def __init__(self, parameters: Sequence[Tensor], dataset: Any) -> None:
        # Draws of its own, which neither disturb the loop's nor start again when the loop sets a seed.
        self._random = np.random.default_rng(0)
        self.places = {parameter: place for place, parameter in enumerate(parameters)}
        self._signs = {
            p: torch.from_numpy(2 * self._random.integers(2, size=p.numel(), dtype=np.int8) - 1)
            for p in parameters
        }
        self.draws, self.copies = Draws(dataset), Copies()
        self.faults: dict[str, str] = {}
        self.unverified: dict[str, str] = {}
        self._lost = False
        self._steps: list[tuple[float, ...]] = []
        self._measured: list[np.ndarray] = []
        self._samples: list[np.ndarray] = []
        self._trials: list[int] = []

    def fault(self, part: str, finding: str) -> None:
        if not self._lost:
            self.faults.setdefault(part, f"in step {len(self._steps) + 1:,}, {finding}")

    def lose(self, error: Exception) -> None:
        """The watcher itself failed, so the loop is not blamed for what it finds from here on."""
        self._lost = True
        self.cannot_verify("steps", f"a step could not be followed ({type(error).__name__}: {error})")

    def cannot_verify(self, part: str, finding: str) -> None:
        self.unverified.setdefault(part, finding)

    def begin(self, declared: Declared, parameters: Sequence[Tensor]) -> Step:
        """Trials come often at first, for a short run's sake, and ever more seldom in a long one."""
        steps, trials = len(self._steps), len(self._trials)
        early = trials < FIRST_TRIALS or trials * sum(p.numel() for p in parameters) < FIRST_VALUES
        chance = 0.5 if early else min(0.2, 200 / steps)
        switched_off = not declared.noise_multiplier and (not steps or self._steps[-1][2])
        is_trial = self._random.random() < chance or switched_off
        return Step(KINDS[trials % len(KINDS)] if is_trial else None, parameters)

    def canary(self, norm: float, parameters: Sequence[Tensor]) -> list[Tensor]:
        """One row's gradient, for each parameter."""
        value = norm / sum(p.numel() for p in parameters) ** 0.5
        return [self._signs[p].to(p).view(p.shape) * value for p in parameters]

    def finish(self, step: Step, declared: Declared, gradients: Sequence[Tensor]) -> None:
        """Given the noisy gradients. Without them, the step is only counted."""
        sizes, bound = [part.rows for part in step.parts], (step.bound or declared.clip) / declared.clip
        unit, total = declared.unit, step.total
        if total is None and step.kind is not None:
            total = self.canary(step.canaries * unit, step.parameters)
        measured, left = np.zeros((4, len(self.places))), [torch.zeros(0)]
        for parameter, clipped, gradient in zip(step.parameters, total or (), gradients, strict=False):
            signal, values = (each.detach().cpu().double().flatten() / unit for each in (clipped, gradient))
            values, length = values * declared.divisor, float(signal.norm())
            along = float(values @ signal) / length if length else 0.0
            across = values - signal * (along / length) if length else values
            rounding = (torch.finfo(gradient.dtype).eps * length) ** 2
            found = length, along, float(across @ across) + rounding, len(values) - bool(length)
            measured[:, self.places[parameter]] = found
            # If the sum came through as it was, the rest is the very noise that was drawn.
            left.append(values - signal if abs(along - length) < 4 * declared.noise_multiplier else across)
        rest = torch.cat(left).numpy()
        sample = rest[np.linspace(0, len(rest) - 1, min(len(rest), SAMPLED_VALUES)).astype(int)]
        self._samples.append(np.pad(sample, (0, SAMPLED_VALUES - len(sample))))
        if step.kind is not None and total:
            self._trials.append(len(self._steps))
        self.copies.use([row for part in step.parts for row in part.contents])
        rate = self.draws.use(sizes, bound / (declared.noise_multiplier or 1))
        clipping = bound, step.row_reach, step.canary_reach, step.largest / unit
        self._steps.append((sum(sizes), rate, declared.noise_multiplier, *clipping, step.canaries))
        self._measured.append(measured)

    def trace(self) -> Trace:
        batches, *steps = np.array(self._steps, np.float64).reshape(-1, 8).T.copy()
        measured = np.array(self._measured).reshape(-1, 4, len(self.places)).swapaxes(0, 1).copy()
        trials, draws = np.array(self._trials, np.int64), self.draws
        samples = np.array(self._samples).reshape(-1, SAMPLED_VALUES)
        rows = draws.sizes, np.sort(draws.uses), [np.sqrt(draws.mu_squared.max())], [draws.copies]
        arrays = [batches.astype(np.int64), *steps, *measured, trials, samples, *map(np.array, rows)]
        return Trace(*arrays)
