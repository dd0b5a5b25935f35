"""Score many candidates for the price of their prefixes, by carrying the model's state.

Both walks go depth first, a batch at a time, so memory does not grow with the number of
candidates.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat

# The same prefix can score a little differently in batches of different sizes.
_ROUNDING = 1e-3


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
    own = torch.from_numpy(log_perplexities(oracle, secrets)).to(oracle.device)
    last_query = oracle.used + steps
    # A secret counts itself by identity, not by score, so that rounding cannot give rank zero.
    ranks = torch.ones(len(secrets), dtype=torch.long, device=oracle.device)
    for costs, is_secret in _walk(oracle, form, secrets, float(own.max()) + _ROUNDING):
        ranks += ((costs[:, None] <= own) & ~is_secret).sum(dim=0)
        if oracle.used > last_query:
            return []
    return ranks.tolist()


def _walk(
    oracle: LanguageOracle, form: SecretFormat, secrets: Sequence[str], ceiling: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the candidates that cost at most `ceiling`: their costs, and which secret each is.

    A branch that is pruned yields an empty batch, so the caller can stop the walk at any time.
    """
    encode, device = oracle.tokenizer.encode, oracle.device
    slots = [torch.tensor(tokens, device=device) for tokens in encode(form.slots)]
    encoded = torch.tensor(encode(secrets), device=device)

    def descend(
        depth: int, costs: Tensor, leads_to: Tensor, state: Tensor, bits: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        costs = costs[:, None] + bits[:, slots[depth]]
        # Costs only grow, so nothing below a prefix past the ceiling can outrank a secret.
        parents, choices = (costs <= ceiling).nonzero(as_tuple=True)
        costs, tokens = costs[parents, choices], slots[depth][choices]
        leads_to = leads_to[parents] & (tokens[:, None] == encoded[:, depth])
        if depth + 1 == len(slots) or not len(costs):
            yield costs, leads_to
            return
        for first in range(0, len(costs), oracle.batch):
            batch = slice(first, first + oracle.batch)
            advanced = oracle.advance(state[parents[batch]], tokens[batch])
            yield from descend(depth + 1, costs[batch], leads_to[batch], *advanced)

    free = torch.zeros(1, dtype=torch.float64, device=device)
    to_all = torch.ones(1, len(secrets), dtype=torch.bool, device=device)
    return descend(0, free, to_all, *oracle.start([]))


def _enumerate(oracle: LanguageOracle, form: SecretFormat, secrets: Sequence[str]) -> list[int]:
    """Rank by scoring every candidate: with subword tokens, a prefix's cost says too little."""
    own = log_perplexities(oracle, secrets)
    ranks = np.ones(len(secrets), dtype=np.int64)
    candidates = map("".join, itertools.product(*form.slots))
    while batch := list(itertools.islice(candidates, 20_000)):
        others = np.array(batch, dtype=object)[:, None] != np.array(secrets, dtype=object)
        ranks += ((log_perplexities(oracle, batch)[:, None] <= own) & others).sum(axis=0)
    return ranks.tolist()
