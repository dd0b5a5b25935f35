"""What the steps show of a loop's clipping and noise. Lengths are in declared clipping norms."""

import numpy as np
from scipy import special

from leakgrid.core.trace import Trace
from leakgrid.stats.intervals import Interval

LEVEL = 0.002
"""The chance that one test, or one end of an interval, errs. There are ten, so together under 5%."""
RARE = 1e-6
"""The same for a test whose fault, if it is there, stands out far beyond chance."""
QUIETER = 0.95
"""A step or a parameter is measured on its own if it surely has less than this share of the usual noise."""
ROUNDING = 1e-5
"""Of a gradient's length. Less than this is left by rounding alone."""
STEPS_AT_ONCE = 256


class Gradients:
    """The measurements of a trace that has trials of every kind.

    Attributes:
        nominal: Each step's declared multiplier. Noise is measured against it, so schedules are followed.
        quiet_parameters, quiet_steps: Those with little noise. A step may have it on one parameter alone.
        noise: As a share of the nominal. A row may put all its gradient where there is least.
        gain: How much of a batch of canaries came through, as a share of their clipped sum.
        single: The same of one canary alone.
        sensitivities: For each step, how far one row can move the clipped sum.
        clip: How far one row can move the gradient, in the worst step.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.nominal = trace, np.where(trace.multipliers > 0, trace.multipliers, 1.0)
        squares = trace.across / self.nominal[:, None] ** 2
        self._usual = _deviation(squares.sum(), trace.freedom.sum(), LEVEL)
        self.quiet_parameters = self._quiet(squares.sum(0), trace.freedom.sum(0), LEVEL)
        self.quiet_steps = self._quiet_steps(squares)
        self.noise = min([self._usual, *self.quiet_parameters.values()])
        self.gain = Interval(*np.maximum(self._gain(trace.canaries > 1), 0).tolist())
        self.single = self._gain(trace.canaries == 1)
        self.canary_reach = float(trace.canary_reach[trace.canaries > 0].max())
        self.sensitivities = trace.bounds * np.maximum(trace.row_reach, self.canary_reach)
        self.clip = Interval(*(end * float(self.sensitivities.max()) for end in self.gain))
        # For each step, whether it held anything but its clipped sum.
        self._noisy = np.sqrt(trace.across.sum(1)) > ROUNDING * np.linalg.norm(trace.along, axis=1)
        self.are_noiseless = not self._noisy[trace.trials].any()

    def _quiet(self, squares: np.ndarray, freedom: np.ndarray, level: float) -> dict[int, Interval]:
        """By place on the first axis, the least noise that is surely less than usual."""
        with np.errstate(all="ignore"):
            high = np.sqrt(squares / special.chdtri(freedom, 1 - level / squares.size))
        quiet = map(tuple, np.argwhere((high < QUIETER * self._usual.low) & (freedom > 0)).tolist())
        own = [(_deviation(squares[at], freedom[at], level / squares.size), at[0]) for at in quiet]
        return {place: found for found, place in sorted(own, reverse=True)}

    def _quiet_steps(self, squares: np.ndarray) -> dict[int, Interval]:
        trace, freedom = self.trace, self.trace.freedom
        along = ((trace.along - trace.lengths) / self.nominal[:, None]) ** 2
        in_part = self._quiet(squares + along, freedom + (trace.lengths > 0), RARE)
        whole = self._quiet(squares.sum(1), freedom.sum(1), LEVEL)
        return whole | {step: min(own, whole.get(step, own)) for step, own in in_part.items()}

    def _gain(self, steps: np.ndarray) -> Interval:
        lengths = self.trace.lengths[steps]
        weights = lengths / (lengths**2).sum()
        value = float((weights * self.trace.along[steps]).sum())
        error = self._usual.high * np.linalg.norm(weights * self.nominal[steps, None])
        margin = float(error * special.ndtri(1 - LEVEL))
        return Interval(value, value - margin, value + margin)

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

    def repeat(self) -> tuple[int, int] | None:
        """Two steps whose noise is more alike than chance allows."""
        steps, samples = np.flatnonzero(self._noisy), self.trace.samples[self._noisy]
        if len(steps) < 2:
            return None
        samples = samples / np.maximum(np.linalg.norm(samples, axis=1, keepdims=True), 1e-300)
        freedom = min(samples.shape[1], self.trace.freedom[steps].sum(1).min())
        by_chance = 1 - special.betaincinv((freedom - 1) / 2, 0.5, RARE / special.comb(len(steps), 2))
        for first in range(0, len(steps), STEPS_AT_ONCE):
            likeness = np.triu((samples[first : first + STEPS_AT_ONCE] @ samples[first:].T) ** 2, 1)
            if len(alike := np.argwhere(likeness > by_chance)):
                return tuple(steps[first + alike[0]].tolist())
        return None


def _deviation(squares: float, freedom: float, level: float) -> Interval:
    ends = freedom, special.chdtri(freedom, level), special.chdtri(freedom, 1 - level)
    return Interval(*(float(np.sqrt(squares / end)) for end in ends))
