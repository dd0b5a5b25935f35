"""Whether a loop's batches are Poisson samples: each row drawn by its own coin, afresh for each step."""

import numpy as np
from scipy import special, stats

from leakgrid.core.trace import Trace
from leakgrid.games.dp_training.gradients import LEVEL
from leakgrid.stats.intervals import Interval


def sampling_rate(trace: Trace) -> Interval:
    chances = len(trace.batches) * len(trace.uses)
    rate = min(1.0, float(trace.batches.sum() / chances))
    margin = float(special.ndtri(1 - LEVEL) * np.sqrt(rate * (1 - rate) / chances))
    return Interval(rate, max(0.0, rate - margin), min(1.0, rate + margin))


def by_step(trace: Trace, rate: float) -> np.ndarray:
    """Each step's rate, if this is their mean. A schedule may change it."""
    known = are_the_loaders(trace) and trace.rates.any()
    return np.minimum(rate * (trace.rates / trace.rates.mean() if known else np.ones(len(trace.rates))), 1)


def are_the_loaders(trace: Trace) -> bool:
    """Each step had batches of its own from the loader. It may have given more, as for an evaluation."""
    return not np.isnan(trace.rates).any()


def why_not_poisson(trace: Trace) -> str | None:
    if sampling_rate(trace).value == 1 and trace.copies.item() == 1:
        return None  # Every row is in every step.
    return _same_size(trace) or _used_again(trace) or _uneven(trace) or _scattered(trace)


def _same_size(trace: Trace) -> str | None:
    sizes, counts = np.unique(trace.batches, return_counts=True)
    chances = stats.binom.pmf(sizes, len(trace.uses), sampling_rate(trace).value)
    # Only a size that prevails counts: a rare one that is far from the mean says nothing of shuffling.
    size, count, chance = sizes[counts.argmax()], counts.max(), chances.max()
    steps = len(trace.batches)
    if 4 * count < steps or special.bdtrc(count - 1, steps, chance) * len(trace.uses) > LEVEL:
        return None
    return f"{count:,} of {steps:,} batches had exactly {size:,} rows, as shuffled or repeated batches do"


def _used_again(trace: Trace) -> str | None:
    if are_the_loaders(trace) or not np.isin(trace.batches, trace.drawn).all():
        return None
    if len(trace.drawn) >= len(trace.batches):
        return None
    return (
        f"{len(trace.batches):,} steps were made from {len(trace.drawn):,} batches, so some were used again"
    )


def _uneven(trace: Trace) -> str | None:
    """Shuffling uses every row equally often. Weights, or a seed that is set again, favour some rows."""
    rates = by_step(trace, sampling_rate(trace).value)
    if not are_the_loaders(trace) or (expected := rates @ (1 - rates)) <= 0:
        return None
    ratio, margin = trace.uses.var() / expected, 6 * np.sqrt((2 + 1 / expected) / len(trace.uses))
    if abs(ratio - 1) <= margin:
        return None
    if ratio < 1:
        return "the rows were used too evenly, as shuffled ones are"
    return "some rows were drawn far more often than others, as with weights or a seed that is set again"


def _scattered(trace: Trace) -> str | None:
    """A few large batches cost far more than the mean rate accounts for."""
    rates = by_step(trace, sampling_rate(trace).value)
    rows, sizes = len(trace.uses), trace.batches
    unlikely = stats.binom.sf(sizes - 1, rows, rates) * len(sizes) < LEVEL**2
    if not (are_the_loaders(trace) and unlikely.any()):
        return None
    step = unlikely.argmax()
    return f"step {step + 1:,} had {sizes[step]:,} rows, where about {rows * rates[step]:,.0f} were due"
