"""The epsilon of Gaussian noise: added once (Dong, Roth and Su, 2022), or to each of many sampled batches."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

from leakgrid.stats.search import greatest

LEAST_NOISE, LEAST_DELTA = 0.01, 1e-12
NORMALS = np.linspace(-9, 9, 4001)


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The epsilon, at a delta above zero, of a mechanism that a row moves from N(0, 1) to N(mu, 1).

    >>> round(gaussian_epsilon(1.0, 1e-5), 3)
    4.377
    """

    def needs_more(epsilon: float) -> bool:
        tail = np.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        return bool(special.ndtr(mu / 2 - epsilon / mu) - tail > delta)

    return greatest(needs_more) if mu > 0 else 0.0


def sampled_gaussian_epsilon(multipliers: ArrayLike, rate: ArrayLike, delta: float) -> float:
    """The epsilon of DP-SGD itself, not a bound on it, by composing privacy losses (Koskela et al., 2020).

    An audit needs both ends of an interval, also for next to no noise, where accountants run out of memory.
    This is a numerical estimate, good to about 1%, and certifies nothing. Each step's noise multiplier counts
    as at least `LEAST_NOISE`. The rate of Poisson sampling is that of all the steps, or of each.

    >>> round(sampled_gaussian_epsilon([10.0] * 100, rate=1.0, delta=1e-5), 1)
    4.4
    """
    noise = np.maximum(np.asarray(multipliers, np.float64), LEAST_NOISE)
    rates = np.broadcast_to(np.asarray(rate, np.float64), noise.shape)
    noise, rates = noise[rates > 0], rates[rates > 0]
    if not len(noise):
        return 0.0
    # A schedule may give each step a multiplier and a rate of its own. Those within 2% share their mean.
    near = np.round(50 * np.log([noise, rates]))
    _, group, counts = np.unique(near, axis=1, return_inverse=True, return_counts=True)
    shared, rates = (np.bincount(group.ravel(), each) / counts for each in (noise, rates))
    losses = np.array([_losses(*each) for each in zip(shared, rates, strict=True)])
    chances = np.array([np.outer([1 - each, each], np.exp(-(NORMALS**2) / 2)).ravel() for each in rates])
    chances /= chances.sum(1, keepdims=True)
    means = (losses * chances).sum(1)
    deviation = np.sqrt(counts @ ((losses - means[:, None]) ** 2 * chances).sum(1))
    if deviation < 1e-12:
        return 0.0
    reach = counts @ means + 10 * deviation + 2 * np.abs(losses).max()
    points = 2 ** int(np.clip(np.ceil(np.log2(20 * reach * np.sqrt(len(noise)) / deviation)), 14, 21))
    width, spectrum = 2 * reach / points, np.ones(points // 2 + 1, complex)
    for loss, chance, count in zip(losses, chances, counts, strict=True):
        # Each loss is shared between its two neighbours on the grid, which keeps the mean.
        below, share = np.divmod(loss / width, 1)
        places = np.concatenate([below, below + 1]).astype(int) % points
        step = np.bincount(places, np.concatenate([chance * (1 - share), chance * share]), points)
        spectrum *= fft.rfft(step) ** count
    total, grid = fft.irfft(spectrum)[: points // 2], width * np.arange(points // 2)
    return greatest(lambda epsilon: total @ -np.expm1(np.minimum(epsilon - grid, 0)) > delta, 1e-4)


def _losses(noise: float, rate: float) -> np.ndarray:
    """The privacy loss at each normal value: first when the row was left out, then when it was drawn."""
    outputs = np.concatenate([noise * NORMALS, 1 + noise * NORMALS])
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log1p(-rate), np.log(rate) + (2 * outputs - 1) / (2 * noise**2))
