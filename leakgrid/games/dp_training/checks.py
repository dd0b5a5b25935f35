"""Judge each part of a watched loop, and then its claim."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from leakgrid.core.trace import NOT_FINITE, LoopClaim, Trace
from leakgrid.games.dp_training import batches
from leakgrid.games.dp_training.gradients import Gradients
from leakgrid.games.game import Outcome
from leakgrid.stats.gaussian import LEAST_NOISE, gaussian_epsilon, sampled_gaussian_epsilon
from leakgrid.stats.intervals import Interval
from leakgrid.stats.search import greatest

FEWEST_STEPS = 50
TOLERANCE = 1.2
"""A sound loop spends just what it claims, so no measurement shows that it spends less. A pass rules out
so many times the claim."""
OFF = 1.02
"""A part is blamed for a refuted claim if it is surely wrong by this factor."""
UNUSED_CLIP = 1e-3


class Check(TypedDict):
    part: str
    outcome: Outcome
    finding: str


@dataclass
class Checks:
    claim: LoopClaim
    trace: Trace

    @cached_property
    def _gradients(self) -> Gradients:
        return Gradients(self.trace)

    @cached_property
    def _unmeasured(self) -> str | None:
        trace = self.trace
        if not len(trace.batches):
            return "no step was watched; call watch before the loop, and step the optimizer that it was given"
        if not all(np.isfinite(each).all() for each in (trace.along, trace.across, trace.bounds)):
            return NOT_FINITE
        if not (trace.lengths[trace.canaries == 1].any() and trace.lengths[trace.canaries > 1].any()):
            return self._too_few
        return None

    @property
    def _too_few(self) -> str:
        steps = len(self.trace.batches)
        return f"too few steps: {steps:,} were watched, and it takes {FEWEST_STEPS} with two rows or more"

    @cached_property
    def epsilon(self) -> Interval | None:
        """What the run spent, if its noise was fresh and Gaussian.

        The batches count as Poisson samples, unless they are none and the claim needs no sampling.
        """
        if self._unmeasured:
            return None
        if self._not_poisson and self._without_sampling:
            return self._without_sampling
        (value, least, most), rate = self._gradients.multipliers(), batches.sampling_rate(self.trace)
        rates = (batches.by_step(self.trace, end) for end in rate)
        ends = zip((value, most, least), rates, strict=True)
        return Interval(*(sampled_gaussian_epsilon(*end, self.claim.delta) for end in ends))

    @property
    def _refuted(self) -> bool:
        return self.epsilon is not None and self.epsilon.low > self.claim.epsilon

    def all(self) -> list[Check]:
        found: dict[str, tuple[Outcome, str]] = {"steps": ("inconclusive", self._unmeasured or "")}
        if self.epsilon:
            found = {"clipping": self._clipping(), "noise": self._noise(), "sampler": self._sampler()}
            blamed = any(outcome == "fail" for outcome, _ in found.values())
            found["steps"] = self._steps(blamed or bool(self.claim.faults))
            found["weights"] = "pass", "only the noisy gradients changed the model's weights and buffers"
        for part, text in self.claim.unverified.items():
            if part not in found or found[part][0] != "fail":
                found[part] = "inconclusive", text
        for part, text in self.claim.faults.items():
            found[part] = "fail", text
        return [Check(part=part, outcome=outcome, finding=text) for part, (outcome, text) in found.items()]

    @cached_property
    def _less_than_declared(self) -> bool:
        """Clipping and noise may both be off by one factor, which only changes the learning rate."""
        return self._gradients.noise.high * OFF < self._gradients.clip.low

    def _clipping(self) -> tuple[Outcome, str]:
        gradients, reach = self._gradients, self.trace.row_reach
        clip = gradients.clip
        if gradients.single.low > 2 * gradients.gain.high:
            return "fail", "the batch is clipped as a whole, not row by row: canaries do not add up"
        if reach.max() > OFF * max(1, gradients.canary_reach):
            moved = f"one moves the sum of step {reach.argmax() + 1:,} by {reach.max():,.2f} clipping norms"
            return "fail", f"not every row is clipped to max_grad_norm: {moved}"
        if self._refuted and self._less_than_declared and clip.low > OFF:
            moved = (
                f"a row can move step {gradients.sensitivities.argmax() + 1:,} by {clip.value:,.2f} times it"
            )
            return "fail", f"gradients are not clipped to the max_grad_norm that scales the noise: {moved}"
        if self._refuted and 0 < self.trace.largest.max() < UNUSED_CLIP:
            return (
                "fail",
                "max_grad_norm is so large that nothing is clipped, and the noise does not match it",
            )
        return "pass", f"each step's sum is that of its clipped rows, each of {clip.value:.3f} norms at most"

    def _noise(self) -> tuple[Outcome, str]:
        gradients, declared = self._gradients, self.trace.multipliers
        if repeat := gradients.repeat():
            first, second = (step + 1 for step in repeat)
            return "fail", f"the same noise is used again, as in steps {first:,} and {second:,}"
        measured = float(np.median(gradients.nominal)) * gradients.noise.value
        found = f"the noise multiplier measures {measured:.3g}, and {np.median(declared):.3g} is declared"
        if self._refuted and (faults := list(self._noise_faults(found))):
            return "fail", faults[0]
        if (step := gradients.stray()) is not None:
            return "inconclusive", f"the gradient of step {step + 1:,} is not its clipped sum and noise"
        return "pass", found

    def _noise_faults(self, found: str) -> Iterator[str]:
        gradients, declared = self._gradients, self.trace.multipliers
        if gradients.are_noiseless:
            yield f"no noise is added: {found}"
        if gradients.quiet_parameters:
            numbers = ", ".join(str(place + 1) for place in sorted(gradients.quiet_parameters)[:5])
            yield f"some parameters get too little noise (the model's number {numbers}): {found}"
        for step, own in sorted(gradients.quiet_steps.items()):
            if own.high * OFF < gradients.gain.low:
                least = f"its multiplier is as low as {own.value * gradients.nominal[step]:.2f}"
                yield f"step {step + 1:,} gets too little noise: {least}, not {declared[step]:.3g}"
        if self._less_than_declared and gradients.noise.high * OFF < 1:
            yield f"too little noise is added: {found}"
        if declared.min() * OFF < self.claim.noise_multiplier:
            yield f"noise_multiplier fell from {self.claim.noise_multiplier:.3g} to {declared.min():.3g}"
        # Whether the noise is too little or the steps too many, only the user knows. But nobody plans for
        # less than an epoch.
        if not self._larger_batches and self._steps_covered * self.trace.batches.mean() < 0.9 * len(
            self.trace.uses
        ):
            yield f"too little noise for the claim, which needs a multiplier of {self._noise_needed:.3g}"

    def _most_rows(self, rate: float) -> float:
        return float(batches.by_step(self.trace, rate).max()) * len(self.trace.uses)

    @property
    def _larger_batches(self) -> bool:
        rows, expected = self._most_rows(batches.sampling_rate(self.trace).low), self.claim.expected_rows
        return expected > 0 and rows > OFF * (expected + 1)  # Opacus rounds it down.

    @cached_property
    def _not_poisson(self) -> str | None:
        return batches.why_not_poisson(self.trace) or self._copies

    @property
    def _copies(self) -> str | None:
        copies = self.trace.copies.item()
        return f"one row is up to {copies:,} times in a step, or in the data" if copies > 1 else None

    def _sampler(self) -> tuple[Outcome, str]:
        trace = self.trace
        if self._not_poisson and self._without_sampling:
            return "pass", "the batches are not Poisson samples, but the claim holds without sampling"
        if why := batches.why_not_poisson(trace):
            why = "; ".join(filter(None, (why, self._copies)))
            return "fail", f"the batches are not Poisson samples, which the claim needs: {why}"
        if self._refuted and self._larger_batches:
            most, accounted = self._most_rows(batches.sampling_rate(trace).value), self.claim.expected_rows
            return "fail", f"batches were drawn to hold {most:,.0f} rows, but {accounted:,.0f} were accounted"
        if not batches.are_the_loaders(trace):
            return "inconclusive", "the batches did not come from the loader that was watched"
        if self._copies:
            return "inconclusive", f"{self._copies}, which the accounting of Poisson samples does not cover"
        return "pass", f"Poisson samples of {trace.batches.mean():,.1f} rows on average"

    def _steps(self, blamed: bool) -> tuple[Outcome, str]:
        steps, claim = len(self.trace.batches), self.claim.epsilon
        assert self.epsilon
        if self._refuted and not blamed:
            return "fail", (
                f"{steps:,} steps ran, but at this noise the claim covers about {self._steps_covered:,}; "
                f"to cover them all, the noise multiplier must be {self._noise_needed:.3g}"
            )
        if steps < FEWEST_STEPS:
            return "inconclusive", self._too_few
        unbounded = self._gradients.multipliers()[1].min() < LEAST_NOISE
        if not blamed and (unbounded or self.epsilon.high > TOLERANCE * claim):
            return "inconclusive", f"too few trials to rule out an ε above {TOLERANCE * claim:.3g}"
        return "pass", f"{steps:,} steps ran"

    @cached_property
    def _steps_covered(self) -> int:
        """At the declared noise."""
        noise, steps = np.median(self._gradients.nominal), len(self.trace.batches)

        def covered(count: float) -> bool:
            return count <= steps and self._spent(noise, int(count)) <= self.claim.epsilon

        return int(greatest(covered, 0.005))

    @cached_property
    def _noise_needed(self) -> float:
        return greatest(lambda noise: self._spent(noise, len(self.trace.batches)) > self.claim.epsilon, 0.005)

    def _spent(self, noise: float, steps: int) -> float:
        rate = batches.sampling_rate(self.trace).value
        return sampled_gaussian_epsilon(np.full(steps, noise), rate, self.claim.delta)

    @cached_property
    def _without_sampling(self) -> Interval | None:
        """Each use of a row is a Gaussian mechanism. Their epsilon, if it keeps the claim."""
        if not batches.are_the_loaders(self.trace):
            return None
        declared = self._gradients.nominal / self.trace.bounds
        value, high, low = (
            gaussian_epsilon(
                self.trace.mu.item() * (declared / np.maximum(end, LEAST_NOISE)).max(), self.claim.delta
            )
            for end in self._gradients.multipliers()
        )
        holds = low <= self.claim.epsilon and high <= TOLERANCE * self.claim.epsilon
        return Interval(value, low, high) if holds else None
