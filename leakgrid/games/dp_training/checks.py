"""Judge each part of a watched loop, and then its claim."""

from collections.abc import Iterator
from functools import cached_property
from typing import TypedDict

import numpy as np

from leakgrid.core.trace import NOT_FINITE, LoopClaim, Trace
from leakgrid.games.dp_training.batches import Batches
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
TOO_FEW = f"too few steps: {{:,}} were watched, and it takes {FEWEST_STEPS} with two rows or more"


class Check(TypedDict):
    part: str
    outcome: Outcome
    finding: str


def check_loop(claim: LoopClaim, trace: Trace) -> tuple[Interval | None, list[Check]]:
    """The epsilon that the run spent, if it can be measured, and what was found of each part."""
    found: dict[str, tuple[Outcome, str]]
    if why := _why_unmeasured(trace):
        epsilon, found = None, {"steps": ("inconclusive", why)}
    else:
        measured = _Measured(claim, trace)
        epsilon, found = measured.epsilon, measured.parts()
    for part, text in claim.unverified.items():
        if part not in found or found[part][0] != "fail":
            found[part] = "inconclusive", text
    for part, text in claim.faults.items():
        found[part] = "fail", text
    return epsilon, [Check(part=part, outcome=state, finding=text) for part, (state, text) in found.items()]


def _why_unmeasured(trace: Trace) -> str | None:
    if not len(trace.batches):
        return "no step was watched; call watch before the loop, and step the optimizer that it was given"
    if not all(np.isfinite(each).all() for each in (trace.along, trace.across, trace.bounds)):
        return NOT_FINITE
    if not (trace.lengths[trace.canaries == 1].any() and trace.lengths[trace.canaries > 1].any()):
        return TOO_FEW.format(len(trace.batches))
    return None


class _Measured:
    def __init__(self, claim: LoopClaim, trace: Trace) -> None:
        self.claim, self.trace = claim, trace
        self._gradients, self._batches = Gradients(trace), Batches(trace)
        self._not_poisson, copies = self._batches.why_not_poisson(), trace.copies.item()
        self._copies = f"one row is up to {copies:,} times in a step, or in the data" if copies > 1 else None
        # The batches count as Poisson samples, unless they are none and the claim needs no sampling.
        self._unsampled = self._without_sampling() if self._not_poisson or self._copies else None
        self.epsilon = self._unsampled or self._with_sampling()
        """What the run spent, if its noise was fresh and Gaussian."""
        self._refuted = self.epsilon.low > claim.epsilon
        # Clipping and noise may both be off by one factor, which only changes the learning rate.
        self._less_than_declared = self._gradients.noise.high * OFF < self._gradients.clip.low
        rows, expected = self._batches.most_rows(self._batches.rate.low), claim.expected_rows
        self._larger_batches = expected > 0 and rows > OFF * (expected + 1)  # Opacus rounds it down.

    def parts(self) -> dict[str, tuple[Outcome, str]]:
        found = {"clipping": self._clipping(), "noise": self._noise(), "sampler": self._sampler()}
        blamed = any(outcome == "fail" for outcome, _ in found.values())
        found["steps"] = self._steps(blamed or bool(self.claim.faults))
        found["weights"] = "pass", "only the noisy gradients changed the model's weights and buffers"
        return found

    def _clipping(self) -> tuple[Outcome, str]:
        gradients, reach = self._gradients, self.trace.row_reach
        clip = gradients.clip
        if gradients.single.low > 2 * gradients.gain.high:
            return "fail", "the batch is clipped as a whole, not row by row: canaries do not add up"
        if reach.max() > OFF * max(1, gradients.canary_reach):
            moved = f"one moves the sum of step {reach.argmax() + 1:,} by {reach.max():,.2f} clipping norms"
            return "fail", f"not every row is clipped to max_grad_norm: {moved}"
        if self._refuted and self._less_than_declared and clip.low > OFF:
            step = gradients.sensitivities.argmax() + 1
            moved = f"a row can move step {step:,} by {clip.value:,.2f} times it"
            return "fail", f"gradients are not clipped to the max_grad_norm that scales the noise: {moved}"
        if self._refuted and 0 < self.trace.largest.max() < UNUSED_CLIP:
            why = "max_grad_norm is so large that nothing is clipped, and the noise does not match it"
            return "fail", why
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
        mean_rows = self.trace.batches.mean()
        if not self._larger_batches and self._steps_covered * mean_rows < 0.9 * self._batches.rows:
            yield f"too little noise for the claim, which needs a multiplier of {self._noise_needed:.3g}"

    def _sampler(self) -> tuple[Outcome, str]:
        batches = self._batches
        if self._unsampled:
            return "pass", "the batches are not Poisson samples, but the claim holds without sampling"
        if self._not_poisson:
            why = "; ".join(filter(None, (self._not_poisson, self._copies)))
            return "fail", f"the batches are not Poisson samples, which the claim needs: {why}"
        if self._refuted and self._larger_batches:
            most, accounted = batches.most_rows(batches.rate.value), self.claim.expected_rows
            return "fail", f"batches were drawn to hold {most:,.0f} rows, but {accounted:,.0f} were accounted"
        if not batches.are_the_loaders:
            return "inconclusive", "the batches did not come from the loader that was watched"
        if self._copies:
            return "inconclusive", f"{self._copies}, which the accounting of Poisson samples does not cover"
        return "pass", f"Poisson samples of {self.trace.batches.mean():,.1f} rows on average"

    def _steps(self, blamed: bool) -> tuple[Outcome, str]:
        steps, claim = self._batches.steps, self.claim.epsilon
        if self._refuted and not blamed:
            return "fail", (
                f"{steps:,} steps ran, but at this noise the claim covers about {self._steps_covered:,}; "
                f"to cover them all, the noise multiplier must be {self._noise_needed:.3g}"
            )
        if steps < FEWEST_STEPS:
            return "inconclusive", TOO_FEW.format(steps)
        unbounded = self._gradients.multipliers()[1].min() < LEAST_NOISE
        if not blamed and (unbounded or self.epsilon.high > TOLERANCE * claim):
            return "inconclusive", f"too few trials to rule out an ε above {TOLERANCE * claim:.3g}"
        return "pass", f"{steps:,} steps ran"

    @cached_property
    def _steps_covered(self) -> int:
        """At the declared noise."""
        noise, steps = np.median(self._gradients.nominal), self._batches.steps

        def covered(count: float) -> bool:
            return count <= steps and self._spent(noise, int(count)) <= self.claim.epsilon

        return int(greatest(covered, 0.005))

    @cached_property
    def _noise_needed(self) -> float:
        return greatest(lambda noise: self._spent(noise, self._batches.steps) > self.claim.epsilon, 0.005)

    def _spent(self, noise: float, steps: int) -> float:
        return sampled_gaussian_epsilon(np.full(steps, noise), self._batches.rate.value, self.claim.delta)

    def _with_sampling(self) -> Interval:
        value, least, most = self._gradients.multipliers()
        ends = zip((value, most, least), map(self._batches.by_step, self._batches.rate), strict=True)
        return Interval(*(sampled_gaussian_epsilon(*end, self.claim.delta) for end in ends))

    def _without_sampling(self) -> Interval | None:
        """Each use of a row is a Gaussian mechanism. Their epsilon, if it keeps the claim."""
        if not self._batches.are_the_loaders:
            return None
        declared = self._gradients.nominal / self.trace.bounds
        excess = ((declared / np.maximum(end, LEAST_NOISE)).max() for end in self._gradients.multipliers())
        value, high, low = (gaussian_epsilon(self.trace.mu.item() * end, self.claim.delta) for end in excess)
        holds = low <= self.claim.epsilon and high <= TOLERANCE * self.claim.epsilon
        return Interval(value, low, high) if holds else None
