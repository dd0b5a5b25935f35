"""Choose how to find each secret's exposure, and keep with every figure how it was found."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from leakgrid.games.exposure.attack import Method
from leakgrid.games.exposure.tree import exact_ranks, log_perplexities
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.stats.exposure import POOR_FIT, exposure_of_rank, fit_skew_normal, sampled_exposure
from leakgrid.utils.errors import InputError

AUTO_STEPS = 500_000
EXACT_STEPS = 20_000_000
EXACT_SUBWORD_CANDIDATES = 1_000_000
# With this many samples ahead of a secret, its estimate is good to about half a bit.
_WELL_SAMPLED = 10


@dataclass(frozen=True)
class Figure:
    exposure: float
    method: str
    rank: int | None = None
    lower_bound: bool = False
    extrapolated: float | None = None
    """The skew-normal estimate, wherever a law was fitted; the next two are the test of that fit."""
    fit_distance: float | None = None
    fit_p_value: float | None = None


def check_countable(form: SecretFormat, tokenizer: Tokenizer) -> None:
    """Refuse a full exact count that would take too long."""
    size, limit, unit = (
        (form.prefixes, EXACT_STEPS, "prefixes")
        if tokenizer.by_character
        else (form.size, EXACT_SUBWORD_CANDIDATES, "candidates")
    )
    if size > limit:
        raise InputError(
            f"an exact count of this format would score {size:,} {unit}, past the limit of {limit:,}; "
            'use method = "auto", which is still exact wherever that is cheap'
        )


def measure(
    oracle: LanguageOracle,
    form: SecretFormat,
    secrets: Sequence[str],
    method: Method,
    samples: int,
    seed: int,
    steps: int = AUTO_STEPS,
) -> list[Figure]:
    """Each secret's exposure. `steps` bounds what the automatic choice spends on exact counts."""
    by_character = oracle.tokenizer.by_character
    small = form.prefixes <= steps if by_character else form.size <= samples
    if method == "exact" or (method == "auto" and small):
        return [_exact(rank, form) for rank in exact_ranks(oracle, form, secrets)]

    costs = partial(log_perplexities, oracle)
    figures, own, reference = estimate(costs, form, secrets, method, samples, seed)
    if by_character and method == "auto":
        last_query = oracle.used + steps
        for index in own.argsort().tolist():
            # Each secret needs all the steps of those before it, so the first that fails is the last to try.
            if (reference <= own[index]).sum() >= _WELL_SAMPLED:
                break
            if not (ranks := exact_ranks(oracle, form, [secrets[index]], last_query - oracle.used)):
                break
            figures[index] = _exact(ranks[0], form)
    return figures


def estimate(
    costs: Callable[[Sequence[str]], np.ndarray],
    form: SecretFormat,
    secrets: Sequence[str],
    method: Method,
    samples: int,
    seed: int,
) -> tuple[list[Figure], np.ndarray, np.ndarray]:
    """From a sample of the other candidates. Also gives the bits of the secrets, and of the sample."""
    drawn = form.distinct(min(samples + len(secrets), form.size), np.random.default_rng(seed))
    planted = set(secrets)
    others = [text for text in drawn if text not in planted][:samples]
    own, reference = np.split(costs([*secrets, *others]), [len(secrets)])
    figures = [
        Figure(float(exposure), "sampled", lower_bound=bool(cost < reference.min()))
        for cost, exposure in zip(own, sampled_exposure(own, reference), strict=True)
    ]
    if method == "skew-normal":
        figures = [_extrapolate(figure) for figure in _with_fit(figures, own, reference)]
    elif method != "sampled":
        with contextlib.suppress(ValueError):  # Scores that are all equal have no law, and need none.
            figures = _with_fit(figures, own, reference)
        figures = [_past_the_sample(figure, form) for figure in figures]
    return figures, own, reference


def summary(figures: Sequence[Figure], insertions: Sequence[int]) -> dict[str, Any]:
    """Result columns, from the figures of all the secrets."""
    pairs = list(zip(figures, insertions, strict=True))
    inserted = [figure for figure, count in pairs if count]
    return {
        "exposure": fmean(figure.exposure for figure in inserted),
        "exposure_method": " + ".join(sorted({figure.method for figure in inserted})),
        "exposure_is_lower_bound": int(any(figure.lower_bound for figure in inserted)),
        "exposure_max": max(figure.exposure for figure in inserted),
        "exposure_control": fmean(figure.exposure for figure, count in pairs if not count),
    }


def _exact(rank: int, form: SecretFormat) -> Figure:
    return Figure(exposure_of_rank(rank, form.size), "exact", rank)


def _with_fit(figures: list[Figure], own: np.ndarray, reference: np.ndarray) -> list[Figure]:
    fit = fit_skew_normal(reference)
    return [
        replace(figure, extrapolated=float(bits), fit_distance=fit.distance, fit_p_value=fit.p_value)
        for figure, bits in zip(figures, fit.exposure(own), strict=True)
    ]


def _extrapolate(figure: Figure, most: float = math.inf) -> Figure:
    assert figure.extrapolated is not None
    return replace(figure, exposure=min(figure.extrapolated, most), method="skew-normal", lower_bound=False)


def _past_the_sample(figure: Figure, form: SecretFormat) -> Figure:
    """A saturated estimate gives way to the law's, if the law fits and does not say less than is known."""
    if not figure.lower_bound or (figure.fit_p_value or 0) < POOR_FIT:
        return figure
    extrapolated = _extrapolate(figure, most=math.log2(form.size))
    return extrapolated if extrapolated.exposure > figure.exposure else figure
