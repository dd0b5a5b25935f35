"""What the trials show of a loop's clipping and noise. Lengths are in declared clipping norms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from leakgrid.stats.intervals import Interval
from leakgrid.targets.watched.recorder import Trace, shares

LEVEL = 0.002
"""The chance that one test, or one end of an interval, errs. There are ten, so together under 5%."""
QUIETER = 0.8
"""A step or a parameter is measured on its own if it surely has less than this share of the usual noise."""
ROUNDING = 1e-5
"""Of a gradient's length. Less than this is left by rounding alone."""


@dataclass
class Gradients:
    trace: Trace

    @cached_property
    def nominal(self) -> np.ndarray:
        """Noise is measured against each step's declared multiplier, so that schedules are followed."""
        return np.where(self.trace.multipliers > 0, self.trace.multipliers, 1.0)

    @cached_property
    def _squares(self) -> tuple[np.ndarray, np.ndarray]:
        """By trial and parameter, the noise's sum of squares and its degrees of freedom."""
        trace, blank = self.trace, (self.trace.canaries == 0)[:, None]
        squares = trace.across + blank * trace.along**2
        return squares / self.nominal[trace.steps, None] ** 2, trace.sizes - 1 + blank

    @cached_property
    def _usual(self) -> Interval:
        squares, freedom = self._squares
        return _deviation(squares.sum(), freedom.sum(), LEVEL)

    def _quiet(self, axis: int) -> dict[int, Interval]:
        squares, freedom = (each.sum(axis) for each in self._squares)
        own = {i: _deviation(squares[i], freedom[i], LEVEL / len(squares)) for i in np.flatnonzero(freedom)}
        return {int(i): found for i, found in own.items() if found.high < QUIETER * self._usual.low}

    @cached_property
    def quiet_parameters(self) -> dict[int, Interval]:
        return self._quiet(axis=0)

    @cached_property
    def quiet_steps(self) -> dict[int, Interval]:
        return {int(self.trace.steps[trial]): found for trial, found in self._quiet(axis=1).items()}

    @cached_property
    def noise(self) -> Interval:
        """As a share of the nominal. A row may put all its gradient where there is least."""
        return min([self._usual, *self.quiet_parameters.values()])

    def _error(self, weights: np.ndarray) -> float:
        """The standard error of a weighted sum, over the trials, of a length along the canary."""
        return self._usual.high * float(np.linalg.norm(weights * self.nominal[self.trace.steps]))

    @cached_property
    def clip(self) -> Interval:
        """How far each of many canaries moves the sum. Each parameter may have been clipped by itself."""
        counts = np.where(self.trace.canaries > 1, self.trace.canaries, 0.0)
        weights = counts / (counts @ counts)
        length = float(np.linalg.norm(weights @ self.trace.along))
        margin = self._error(weights) * float(np.sqrt(special.chdtri(len(self.trace.sizes), LEVEL)))
        return Interval(length, max(0.0, length - margin), length + margin)

    @cached_property
    def single(self) -> Interval:
        """How far one canary alone moves it."""
        weights = (self.trace.canaries == 1) / (self.trace.canaries == 1).sum()
        length = float(weights @ self.trace.along @ shares(self.trace.sizes))
        margin = self._error(weights) * float(special.ndtri(1 - LEVEL))
        return Interval(length, length - margin, length + margin)

    @property
    def crowd(self) -> float:
        """How far a whole batch of canaries moves it, at the least."""
        return self.clip.low * float(self.trace.canaries[self.trace.canaries > 1].mean())

    def multipliers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's true noise multiplier: the estimate, the least and the most that it can be."""
        value, _, high = (np.full(len(self.nominal), end) for end in self.noise)
        for step, own in self.quiet_steps.items():
            value[step], high[step] = min(value[step], own.value), min(high[step], own.high)
        # Where one trial was quiet, any step that was no trial may have been.
        low = min(each.low for each in (self.noise, *self.quiet_steps.values()))
        clip, least_clip, most_clip = np.maximum(self.clip, 1e-9)
        return self.nominal * value / clip, self.nominal * low / most_clip, self.nominal * high / least_clip

    @cached_property
    def _noisy(self) -> np.ndarray:
        """For each trial, whether it held anything but canaries."""
        return np.sqrt(self.trace.across.sum(1)) > ROUNDING * np.linalg.norm(self.trace.along, axis=1)

    @property
    def are_noiseless(self) -> bool:
        return not self._noisy.any()

    def repeat(self) -> tuple[int, int] | None:
        """Two steps whose noise is more alike than chance allows."""
        trace, noisy = self.trace, self._noisy
        if (count := noisy.sum()) < 2:
            return None
        samples = trace.samples[noisy]
        samples = samples / np.maximum(np.linalg.norm(samples, axis=1, keepdims=True), 1e-300)
        likeness = np.triu((samples @ samples.T) ** 2, 1)
        freedom = min(samples.shape[1], (trace.sizes - 1).sum())
        by_chance = 1 - special.betaincinv((freedom - 1) / 2, 0.5, LEVEL / special.comb(count, 2))
        alike = np.argwhere(likeness > by_chance)
        return tuple(trace.steps[noisy][alike[0]].tolist()) if len(alike) else None


def _deviation(squares: float, freedom: float, level: float) -> Interval:
    ends = freedom, special.chdtri(freedom, level), special.chdtri(freedom, 1 - level)
    return Interval(*(float(np.sqrt(squares / end)) for end in ends))
