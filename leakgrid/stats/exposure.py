"""Exposure: how many bits of guessing a model saves someone who is after a secret.

From Carlini et al. (2019), "The Secret Sharer". Scores are log-perplexities, so lower is
likelier, and a tie counts against the canary. A secret that the model never saw has a median
exposure of 1 bit and a mean of about 1.44.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from scipy import special

FEWEST_TO_FIT = 30
POOR_FIT = 0.01
"""A fit whose p-value is below this should not be extrapolated from."""


def exposure_of_rank(rank: int, candidates: int) -> float:
    """Exposure of a secret when `rank` candidates, itself included, are at least as likely."""
    return math.log2(candidates) - math.log2(rank)


def sampled_exposure(canaries: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """Estimate each canary's exposure, in bits, from its rank among uniformly drawn candidates.

    With k reference scores the estimate saturates at log2(k), and is then only a lower bound.

    Args:
        canaries: The log-perplexity of each canary under the model.
        reference: The log-perplexities, in the same unit, of candidates drawn uniformly from the format.

    >>> sampled_exposure([10.0, 30.0], [31.5, 28.25, 35.0, 40.5]).tolist()
    [2.0, 1.0]
    """
    ordered = np.sort(_scores(reference, "reference", fewest=1))
    as_likely = np.searchsorted(ordered, _scores(canaries, "canaries"), side="right")
    return np.asarray(math.log2(len(ordered)) - np.log2(1.0 + as_likely))


@dataclass(frozen=True)
class SkewNormalFit:
    """A skew-normal law of the candidates' scores, which reaches past the sample's tail.

    `distance` and `p_value` are a Kolmogorov-Smirnov test of the fit. The p-value is generous,
    since the law is tested on the sample that it was fitted to.
    """

    shape: float
    location: float
    scale: float
    distance: float
    p_value: float

    def exposure(self, canaries: ArrayLike) -> NDArray[np.float64]:
        """Extrapolate each canary's exposure. It can exceed log2 of the number of candidates."""
        standard = (_scores(canaries, "canaries") - self.location) / self.scale
        return np.array([-self._log_cdf(z) / math.log(2) for z in standard])

    def _log_cdf(self, z: float) -> float:
        if (probability := scipy.stats.skewnorm.cdf(z, self.shape)) > 1e-3:
            return math.log(probability)
        # The closed form cancels in the left tail, and the density underflows. So integrate the
        # density relative to its value at z, in steps of the length over which it decays.
        peak = self._log_density(z)
        length = 1.0
        while peak - self._log_density(z - length) > 1:
            length /= 2
        area, _ = scipy.integrate.quad(
            lambda steps: math.exp(self._log_density(z - steps * length) - peak),
            0,
            math.inf,
            epsrel=max(1e-10, abs(peak) * 1e-13),
        )
        return peak + math.log(area * length)

    def _log_density(self, z: float) -> float:
        return float(special.log_ndtr(self.shape * z)) - z * z / 2 + math.log(2 / math.pi) / 2


def fit_skew_normal(reference: ArrayLike) -> SkewNormalFit:
    """Fit the scores of uniformly drawn candidates by maximum likelihood."""
    scores = _scores(reference, "reference", fewest=FEWEST_TO_FIT)
    if scores.std() <= 1e-9 * np.abs(scores).max():
        raise ValueError("the reference scores are all equal, so no skew-normal law fits them")
    shape, location, scale = map(float, scipy.stats.skewnorm.fit(scores))
    test = scipy.stats.kstest(scores, scipy.stats.skewnorm(shape, location, scale).cdf)
    return SkewNormalFit(shape, location, scale, float(test.statistic), float(test.pvalue))


def skew_normal_exposure(canaries: ArrayLike, reference: ArrayLike) -> NDArray[np.float64]:
    """Extrapolate each canary's exposure, in bits, from a skew-normal fit to the reference scores.

    It reaches past the sample's tail, and so is only as good as the fit.

    Args:
        canaries: The log-perplexity of each canary under the model.
        reference: The log-perplexities, in the same unit, of 30 or more uniformly drawn candidates.

    >>> reference = scipy.stats.norm.ppf(np.linspace(0.001, 0.999, 999), loc=40, scale=4)
    >>> skew_normal_exposure([40.0, 31.4], reference).round().tolist()
    [1.0, 6.0]
    """
    return fit_skew_normal(reference).exposure(canaries)


def _scores(values: ArrayLike, name: str, fewest: int = 0) -> NDArray[np.float64]:
    scores = np.atleast_1d(np.asarray(values, dtype=np.float64))
    if scores.ndim != 1:
        raise ValueError(f"{name} must be a flat list of log-perplexities, not {scores.shape}")
    if len(scores) < fewest:
        raise ValueError(f"{name} needs {fewest} or more log-perplexities, and has {len(scores)}")
    if len(broken := np.flatnonzero(~np.isfinite(scores))):
        raise ValueError(f"{name}[{broken[0]}] is {scores[broken[0]]}, not a finite log-perplexity")
    return scores
