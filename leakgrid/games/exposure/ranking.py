"""Each secret's exposure: counted over the tree of prefixes, or estimated from a sample of candidates.

The walks go depth first, a batch at a time, so memory does not grow with the number of candidates.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leakgrid.games.exposure.attack import Method
from leakgrid.games.exposure.metrics import Figure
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
# The same prefix can score a little differently in batches of different sizes.
_ROUNDING = 1e-3


def check_countable(form: SecretFormat, tokenizer: Tokenizer) -> None:
    """Refuse a full exact count that would take too long."""
    size, limit, unit = form.size, EXACT_SUBWORD_CANDIDATES, "candidates"
    if tokenizer.by_character:
        size, limit, unit = form.prefixes, EXACT_STEPS, "prefixes"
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

    costs = log_perplexities(oracle, with_sample(form, secrets, samples, seed))
    own, reference = np.split(costs, [len(secrets)])
    figures = estimate(own, reference, form, method)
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


def with_sample(form: SecretFormat, secrets: Sequence[str], samples: int, seed: int) -> list[str]:
    """The secrets, and then a sample of the other candidates."""
    drawn = form.distinct(min(samples + len(secrets), form.size), np.random.default_rng(seed))
    return list(dict.fromkeys([*secrets, *drawn]))[: len(secrets) + samples]


def estimate(own: np.ndarray, reference: np.ndarray, form: SecretFormat, method: Method) -> list[Figure]:
    """From the bits of the secrets, and those of the sample."""
    figures = [
        Figure(float(exposure), "sampled", lower_bound=bool(cost < reference.min()))
        for cost, exposure in zip(own, sampled_exposure(own, reference), strict=True)
    ]
    if method == "sampled":
        return figures
    try:
        fit = fit_skew_normal(reference)
    except ValueError:  # Scores that are all equal have no law, and need none unless it was asked for.
        if method == "skew-normal":
            raise
        return figures

    def with_law(sampled: Figure, bits: float) -> Figure:
        figure = replace(sampled, extrapolated=bits, fit_distance=fit.distance, fit_p_value=fit.p_value)
        if method != "skew-normal":
            # A saturated estimate gives way to the law's, if the law fits and says more than is known.
            bits = min(bits, math.log2(form.size))
            if not (figure.lower_bound and fit.p_value >= POOR_FIT and bits > figure.exposure):
                return figure
        return replace(figure, exposure=bits, method="skew-normal", lower_bound=False)

    return list(map(with_law, figures, fit.exposure(own).tolist()))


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


def log_perplexities(oracle: LanguageOracle, texts: Sequence[str]) -> NDArray[np.float64]:
    """The cost of each text in bits, tokenised whole, as a training record is."""
    encoded = oracle.tokenizer.encode(texts)
    longest = max(map(len, encoded))
    padded = [tokens + [-1] * (longest + 1 - len(tokens)) for tokens in encoded]
    paths = torch.tensor(padded, device=oracle.device)
    total = torch.zeros(len(texts), dtype=torch.float64, device=oracle.device)

    def descend(depth: int, rows: Tensor, parents: Tensor, state: Tensor, bits: Tensor) -> None:
        total[rows] += bits[parents, paths[rows, depth]]
        unfinished = paths[rows, depth + 1] >= 0
        rows, parents = rows[unfinished], parents[unfinished]
        size = bits.shape[1]
        edges, children = (parents * size + paths[rows, depth]).unique(return_inverse=True)
        for first in range(0, len(edges), oracle.batch):
            batch = edges[first : first + oracle.batch]
            below = (children >= first) & (children < first + oracle.batch)
            advanced = oracle.advance(state[batch // size], batch % size)
            descend(depth + 1, rows[below], children[below] - first, *advanced)

    everything = torch.arange(len(texts), device=oracle.device)
    descend(0, everything, torch.zeros_like(everything), *oracle.start([]))
    return total.cpu().numpy()


def exact_ranks(
    oracle: LanguageOracle, form: SecretFormat, secrets: Sequence[str], steps: float = math.inf
) -> list[int]:
    """For each secret, how many candidates are at least as likely, itself included.

    Empty when pruning does not bring a character model's count within about `steps` queries.
    """
    if not oracle.tokenizer.by_character:
        return _enumerate(oracle, form, secrets)
    encode, device = oracle.tokenizer.encode, oracle.device
    own = torch.from_numpy(log_perplexities(oracle, secrets)).to(device)
    last_query, ceiling = oracle.used + steps, float(own.max()) + _ROUNDING
    slots = [torch.tensor(tokens, device=device) for tokens in encode(form.slots)]
    encoded = torch.tensor(encode(secrets), device=device)
    # A secret counts itself by identity, not by score, so that rounding cannot give rank zero.
    ranks = torch.ones(len(secrets), dtype=torch.long, device=device)

    def descend(depth: int, costs: Tensor, leads_to: Tensor, state: Tensor, bits: Tensor) -> bool:
        """Count the candidates below these prefixes. False once the steps have run out."""
        costs = costs[:, None] + bits[:, slots[depth]]
        # Costs only grow, so nothing below a prefix past the ceiling can outrank a secret.
        parents, choices = (costs <= ceiling).nonzero(as_tuple=True)
        costs, tokens = costs[parents, choices], slots[depth][choices]
        leads_to = leads_to[parents] & (tokens[:, None] == encoded[:, depth])
        if depth + 1 == len(slots) or not len(costs):
            ranks.add_(((costs[:, None] <= own) & ~leads_to).sum(dim=0))
            return oracle.used <= last_query
        for first in range(0, len(costs), oracle.batch):
            batch = slice(first, first + oracle.batch)
            advanced = oracle.advance(state[parents[batch]], tokens[batch])
            if not descend(depth + 1, costs[batch], leads_to[batch], *advanced):
                return False
        return True

    free, to_all = own.new_zeros(1), torch.ones_like(ranks, dtype=torch.bool)[None]
    return ranks.tolist() if descend(0, free, to_all, *oracle.start([])) else []


def _enumerate(oracle: LanguageOracle, form: SecretFormat, secrets: Sequence[str]) -> list[int]:
    """Rank by scoring every candidate: with subword tokens, a prefix's cost says too little."""
    own = log_perplexities(oracle, secrets)
    ranks = np.ones(len(secrets), dtype=np.int64)
    candidates = map("".join, itertools.product(*form.slots))
    while batch := list(itertools.islice(candidates, 20_000)):
        others = np.array(batch, dtype=object)[:, None] != np.array(secrets, dtype=object)
        ranks += ((log_perplexities(oracle, batch)[:, None] <= own) & others).sum(axis=0)
    return ranks.tolist()
