"""What the steps show of a loop's clipping and noise. Lengths are in declared clipping norms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from leakgrid.core.trace import Trace
from leakgrid.stats.intervals import Interval

LEVEL = 0.002
"""The chance that one test, or one end of an interval, errs. There are ten, so together under 5%."""
QUIETER = 0.95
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
        """By step and parameter, the noise's sum of squares and its degrees of freedom."""
        return self.trace.across / self.nominal[:, None] ** 2, self.trace.freedom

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
        return self._quiet(axis=1)

    @cached_property
    def noise(self) -> Interval:
        """As a share of the nominal. A row may put all its gradient where there is least."""
        return min([self._usual, *self.quiet_parameters.values()])

    def _gain(self, steps: np.ndarray) -> Interval:
        lengths = self.trace.lengths[steps]
        weights = lengths / (lengths**2).sum()
        value = float((weights * self.trace.along[steps]).sum())
        error = self._usual.high * np.linalg.norm(weights * self.nominal[steps, None])
        margin = float(error * special.ndtri(1 - LEVEL))
        return Interval(value, value - margin, value + margin)

    @cached_property
    def gain(self) -> Interval:
        """How much of a batch of canaries came through, as a share of their clipped sum."""
        return Interval(*np.maximum(self._gain(self.trace.canaries > 1), 0).tolist())

    @cached_property
    def single(self) -> Interval:
        """The same of one canary alone."""
        return self._gain(self.trace.canaries == 1)

    @cached_property
    def canary_reach(self) -> float:
        return float(self.trace.canary_reach[self.trace.canaries > 0].max())

    @cached_property
    def sensitivities(self) -> np.ndarray:
        """For each step, how far one row can move the clipped sum."""
        return self.trace.bounds * np.maximum(self.trace.row_reach, self.canary_reach)

    @cached_property
    def clip(self) -> Interval:
        """How far one row can move the gradient, in the worst step."""
        return Interval(*(end * float(self.sensitivities.max()) for end in self.gain))

    def stray(self) -> int | None:
        """A step whose gradient holds more or less of its clipped sum than the noise can explain."""
        trace, (gain, low, high) = self.trace, self.gain
        noise = self._usual.high * self.nominal[:, None] * special.ndtri(1 - LEVEL**2 / trace.along.size)
        allowed = noise + (high - low + 0.01 * gain) * trace.lengths
        steps = np.flatnonzero((np.abs(trace.along - gain * trace.lengths) > allowed).any(1))
        return int(steps[0]) if len(steps) else None

    def multipliers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's true noise multiplier: the estimate, the least and the most that it can be."""
        noise = np.tile(self.noise, (len(self.nominal), 1))
        for step, own in self.quiet_steps.items():
            noise[step] = np.minimum(noise[step], own)
        value, low, high = noise.T * self.nominal / np.maximum(self.sensitivities, 1e-9)
        gain, least_gain, most_gain = np.maximum(self.gain, 1e-9)
        return value / gain, low / most_gain, high / least_gain

    @cached_property
    def _noisy(self) -> np.ndarray:
        """For each trial, whether it held anything but canaries."""
        across, along = self.trace.across[self.trace.trials], self.trace.along[self.trace.trials]
        return np.sqrt(across.sum(1)) > ROUNDING * np.linalg.norm(along, axis=1)

    @property
    def are_noiseless(self) -> bool:
        return not self._noisy.any()

    def repeat(self) -> tuple[int, int] | None:
        """Two steps whose noise is more alike than chance allows."""
        steps, samples = self.trace.trials[self._noisy], self.trace.samples[self._noisy]
        if len(steps) < 2:
            return None
        samples = samples / np.maximum(np.linalg.norm(samples, axis=1, keepdims=True), 1e-300)
        likeness = np.triu((samples @ samples.T) ** 2, 1)
        freedom = min(samples.shape[1], self.trace.freedom[steps].sum(1).min())
        by_chance = 1 - special.betaincinv((freedom - 1) / 2, 0.5, LEVEL / special.comb(len(steps), 2))
        alike = np.argwhere(likeness > by_chance)
        return tuple(steps[alike[0]].tolist()) if len(alike) else None


def _deviation(squares: float, freedom: float, level: float) -> Interval:
    ends = freedom, special.chdtri(freedom, level), special.chdtri(freedom, 1 - level)
    return Interval(*(float(np.sqrt(squares / end)) for end in ends))
