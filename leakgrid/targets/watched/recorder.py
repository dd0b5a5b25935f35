"""Turn some steps of a DP-SGD loop into trials, and keep what the audit needs of every step.

In a trial, canaries take the place of the rows' gradients before clipping. So whatever reaches the weights'
optimizer is clipped canaries and noise, and the two can be told apart (after Nasr et al., 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.artifact import Artifact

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


@dataclass(frozen=True)
class Trace:
    """Gradients are in clipping norms, before division by the batch size. None is a real row's."""

    batches: np.ndarray
    """For each step, how many rows were in its gradient."""
    multipliers: np.ndarray
    """For each step, the declared noise multiplier."""
    drawn: np.ndarray
    """The size of each batch that the loader gave."""
    uses: np.ndarray
    """For each row of the data, how often the loader gave it. Sorted, so that it names no row."""
    sizes: np.ndarray
    """For each parameter, its number of values."""
    steps: np.ndarray
    """For each trial, its step."""
    canaries: np.ndarray
    """For each trial, how many were planted."""
    largest: np.ndarray
    """For each trial, the greatest norm among the real gradients that it replaced."""
    along: np.ndarray
    """By trial and parameter, the gradient's length along the canary."""
    across: np.ndarray
    """By trial and parameter, the sum of the squares of what is left."""
    samples: np.ndarray
    """For each trial, some values of what is left, always from the same places."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values) for name, values in vars(self).items()}

    @classmethod
    def of(cls, stored: Artifact) -> Self:
        return cls(*(stored.tensors[each.name].numpy() for each in fields(cls)))


def shares(sizes: np.ndarray) -> np.ndarray:
    """Each parameter's part of a canary of norm 1."""
    return np.sqrt(sizes / sizes.sum())


@dataclass
class Step:
    kind: int | None
    """None unless it is a trial."""
    rows: int = 0
    canaries: int = 0
    largest: float = 0.0

    def take(self, rows: int) -> int:
        """Count one more part of the batch. Gives how many of its rows are to be canaries."""
        count = rows if self.kind == CROWD else min(rows, 1 - self.canaries) if self.kind == SINGLE else 0
        self.rows, self.canaries = self.rows + rows, self.canaries + count
        return count


class Recorder:
    """It knows no library: something else plants the canaries and hands over the gradients."""

    def __init__(self, parameters: Sequence[Tensor], rows: int) -> None:
        # Draws of its own, which neither disturb the loop's nor start again when the loop sets a seed.
        self._draws = np.random.default_rng(0)
        self._sizes = np.array([parameter.numel() for parameter in parameters])
        self._signs = [
            torch.from_numpy(self._draws.integers(2, size=p.shape, dtype=np.int8)) for p in parameters
        ]
        total = self._sizes.sum()
        places = np.sort(self._draws.choice(total, min(total, SAMPLED_VALUES), replace=False))
        starts = self._sizes.cumsum() - self._sizes
        self._places = [
            torch.from_numpy(places[(start <= places) & (places < start + size)] - start)
            for start, size in zip(starts, self._sizes, strict=True)
        ]
        self._uses, self._drawn = np.zeros(rows, np.int64), list[int]()
        self._steps: list[tuple[int, float]] = []
        self._trials: list[tuple[int, int, float, list[float], list[float], np.ndarray]] = []

    def drew(self, indices: Sequence[int]) -> None:
        self._drawn.append(len(indices))
        np.add.at(self._uses, np.asarray(indices, np.int64), 1)

    def begin(self, declared: Declared) -> Step:
        """Trials come often at first, for a short run's sake, and ever more seldom in a long one."""
        steps, trials = len(self._steps), len(self._trials)
        early = trials < FIRST_TRIALS or trials * self._sizes.sum() < FIRST_VALUES
        chance = 0.5 if early else min(0.2, 200 / steps)
        switched_off = not declared.noise_multiplier and (not steps or self._steps[-1][1])
        return Step(KINDS[trials % len(KINDS)] if self._draws.random() < chance or switched_off else None)

    def canary(self, declared: Declared, like: Sequence[Tensor]) -> list[Tensor]:
        """One row's gradient, for each parameter."""
        value = CANARY_CLIPS * _unit(declared) / np.sqrt(self._sizes.sum())
        return [(2 * signs.to(each) - 1) * value for signs, each in zip(self._signs, like, strict=True)]

    def finish(self, step: Step, declared: Declared, gradients: Sequence[Tensor]) -> None:
        """Given what the weights' optimizer is about to apply."""
        if step.kind is not None:
            along, across, samples = [], [], []
            for signs, places, gradient in zip(self._signs, self._places, gradients, strict=True):
                values = gradient.detach().cpu().double().flatten() * (declared.divisor / _unit(declared))
                direction = (2 * signs.flatten().double() - 1) / len(values) ** 0.5
                along.append(float(values @ direction))
                rest = values - along[-1] * direction
                across.append(float(rest @ rest))
                samples.append(rest[places].numpy())
            facts = len(self._steps), step.canaries, step.largest / _unit(declared)
            self._trials.append((*facts, along, across, np.concatenate(samples)))
        self._steps.append((step.rows, declared.noise_multiplier))

    def trace(self) -> Trace:
        batches, multipliers = np.array(self._steps, np.float64).reshape(-1, 2).T.copy()
        trials = [np.array([trial[place] for trial in self._trials]) for place in range(6)]
        drawn = np.array(self._drawn, np.int64)
        return Trace(batches.astype(np.int64), multipliers, drawn, np.sort(self._uses), self._sizes, *trials)


def _unit(declared: Declared) -> float:
    return min(declared.clip, LARGEST_CLIP)
