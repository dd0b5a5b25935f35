"""Whether a loop's batches are Poisson samples: each row drawn by its own coin, afresh for each step."""

import numpy as np
from scipy import special, stats

from leakgrid.core.trace import Trace
from leakgrid.games.dp_training.gradients import LEVEL
from leakgrid.stats.intervals import Interval


class Batches:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.steps, self.rows = trace, len(trace.batches), len(trace.uses)
        rate = min(1.0, float(trace.batches.sum() / (self.steps * self.rows)))
        margin = float(special.ndtri(1 - LEVEL) * np.sqrt(rate * (1 - rate) / (self.steps * self.rows)))
        self.rate = Interval(rate, max(0.0, rate - margin), min(1.0, rate + margin))
        self.are_the_loaders = not np.isnan(trace.rates).any()
        """Each step had batches of its own from the loader. It may have given more, as for an evaluation."""

    def by_step(self, rate: float) -> np.ndarray:
        """Each step's rate, if this is their mean. A schedule may change it."""
        rates = self.trace.rates
        known = self.are_the_loaders and rates.any()
        return np.minimum(rate * (rates / rates.mean() if known else np.ones(self.steps)), 1)

    def most_rows(self, rate: float) -> float:
        return float(self.by_step(rate).max()) * self.rows

    def why_not_poisson(self) -> str | None:
        if self.rate.value == 1 and self.trace.copies.item() == 1:
            return None  # Every row is in every step.
        if self.are_the_loaders:
            return self._same_size() or self._uneven() or self._scattered()
        return self._same_size() or self._used_again()

    def _same_size(self) -> str | None:
        sizes, counts = np.unique(self.trace.batches, return_counts=True)
        chance = stats.binom.pmf(sizes, self.rows, self.rate.value).max()
        # Only a size that prevails counts: a rare one that is far from the mean says nothing of shuffling.
        size, count, steps = sizes[counts.argmax()], counts.max(), self.steps
        if 4 * count < steps or special.bdtrc(count - 1, steps, chance) * self.rows > LEVEL:
            return None
        return f"{count:,} of {steps:,} batches had exactly {size:,} rows, as shuffled or repeated batches do"

    def _used_again(self) -> str | None:
        drawn = self.trace.drawn
        if len(drawn) >= self.steps or not np.isin(self.trace.batches, drawn).all():
            return None
        return f"{self.steps:,} steps were made from {len(drawn):,} batches, so some were used again"

    def _uneven(self) -> str | None:
        """Shuffling uses every row equally often. Weights, or a seed that is set again, favour some rows."""
        rates = self.by_step(self.rate.value)
        if (expected := rates @ (1 - rates)) <= 0:
            return None
        ratio, margin = self.trace.uses.var() / expected, 6 * np.sqrt((2 + 1 / expected) / self.rows)
        if abs(ratio - 1) <= margin:
            return None
        if ratio < 1:
            return "the rows were used too evenly, as shuffled ones are"
        return "some rows were drawn far more often than others, as with weights or a seed that is set again"

    def _scattered(self) -> str | None:
        """A few large batches cost far more than the mean rate accounts for."""
        rates, rows, sizes = self.by_step(self.rate.value), self.rows, self.trace.batches
        unlikely = stats.binom.sf(sizes - 1, rows, rates) * self.steps < LEVEL**2
        if not unlikely.any():
            return None
        step = unlikely.argmax()
        return f"step {step + 1:,} had {sizes[step]:,} rows, where about {rows * rates[step]:,.0f} were due"
