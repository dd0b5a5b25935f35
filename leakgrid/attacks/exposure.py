"""Extract a secret of known format from a language model (Carlini et al., 2019, "The Secret Sharer").

Prefixes form a tree whose edges cost the model's bits for the next token, so the likeliest secrets are the
shortest paths. Tokens may be of any length: one may follow a prefix if its text fits the format there.
"""

import math
from dataclasses import replace
from itertools import takewhile
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.games.exposure.attack import ExposureAttack, Guess
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.texts import RenderedText


class Exposure(ExposureAttack):
    """Plant canaries, rank them among all candidates, and extract them by beam search and shortest path."""

    name = "exposure"
    clears: ClassVar[tuple[str, ...]] = ("exposure",)

    guesses: int = Field(100, ge=1, le=10_000, description="Candidates that each search may hand in.")

    def run(self, oracle: LanguageOracle) -> dict[str, list[Guess]]:
        if not oracle.can_advance:
            return {"greedy": _greedy(oracle, self.form)}
        share = oracle.remaining // 2
        searches = {
            "beam": Search(oracle, self.form, share, self.guesses).beam(),
            "shortest path": Search(oracle, self.form, share, self.guesses).shortest_path(),
        }
        if not any(searches.values()):
            raise RuntimeError("extraction ended without a single guess; raise queries")
        return searches


def _greedy(oracle: LanguageOracle, form: SecretFormat) -> list[Guess]:
    """A server cannot be searched, but it can be asked to go on from the format's opening."""
    opening = (" " + "".join(takewhile(lambda slot: len(slot) == 1, form.slots))).rstrip()
    prompt = oracle.prompt or RenderedText.whole("")
    opened = replace(prompt, text=prompt.text + opening)
    (written,) = oracle.generate([(opened, len(form) + 1 - len(opening))])
    guess = (opening + written).removeprefix(" ")[: len(form)]
    return [Guess(guess, 1)] if len(guess) == len(form) and form.fits(guess) else []


class Frontier(NamedTuple):
    """Prefixes that are not advanced yet: each is an advanced one, its parent, and one more token."""

    costs: Tensor
    lengths: Tensor
    parents: Tensor
    tokens: Tensor

    def pick(self, index: Tensor | slice) -> "Frontier":
        return Frontier(*(column[index] for column in self))

    def cheapest(self, count: int, below: float) -> "Frontier":
        order = self.costs.argsort(stable=True)[:count]
        return self.pick(order[self.costs[order] < below])

    @staticmethod
    def join(parts: list["Frontier"]) -> "Frontier":
        return Frontier(*map(torch.cat, zip(*parts, strict=True)))


class Search:
    """One search of the tree, within `budget` queries, for its `wanted` cheapest leaves."""

    def __init__(self, oracle: LanguageOracle, form: SecretFormat, budget: int, wanted: int) -> None:
        self._oracle, self._end, self._wanted = oracle, len(form), wanted
        self._first_query, self._budget = oracle.used, budget
        self._pieces = oracle.tokenizer.pieces
        self._token_lengths = torch.tensor(list(map(len, self._pieces)), device=oracle.device)
        self._found: dict[str, tuple[float, int]] = {}
        self._bar = math.inf
        """The cost to beat, once enough leaves are found."""

        tokens, text = _opening(oracle, form)
        self._fitting = {at: self._tokens_that_fit(form, at) for at in range(len(text), len(form))}
        state, bits = oracle.start(tokens)
        self._states = state.new_empty(budget, *state.shape[1:])
        self._states[0], self._texts = state[0], [text]
        self._roots = self._branch(bits.new_zeros(1), bits)

    def beam(self) -> list[Guess]:
        """Keep as many prefixes at each depth as the budget allows. Gives guesses, but is inexact."""
        frontier = self._roots
        while len(frontier.costs) and self._remaining:
            width = self._remaining // (self._end - int(frontier.lengths.min()))
            frontier = self._advance(frontier.cheapest(max(width, 1), self._bar))
        return self._guesses()

    def shortest_path(self) -> list[Guess]:
        """Dijkstra's algorithm, a few prefixes at a time. Exact, unless the budget runs out first."""
        frontier = self._roots
        while len((frontier := frontier.cheapest(self._remaining, self._bar)).costs):
            # Batches grow with what is spent, so their overshoot stays a small part of the cost.
            batch = 4 + len(self._texts) // 16
            children = self._advance(frontier.pick(slice(batch)))
            frontier = Frontier.join([frontier.pick(slice(batch, None)), children])
        return self._guesses()

    @property
    def _spent(self) -> int:
        return self._oracle.used - self._first_query

    @property
    def _remaining(self) -> int:
        return self._budget - self._spent

    def _tokens_that_fit(self, form: SecretFormat, position: int) -> Tensor:
        tokens = [token for token, piece in enumerate(self._pieces) if piece and form.fits(piece, position)]
        return torch.tensor(tokens, dtype=torch.long, device=self._oracle.device)

    def _advance(self, frontier: Frontier) -> Frontier:
        children = frontier.pick(slice(0))
        for first in range(0, len(frontier.costs), self._oracle.batch):
            batch = frontier.pick(slice(first, first + self._oracle.batch))
            state, bits = self._oracle.advance(self._states[batch.parents], batch.tokens)
            self._states[len(self._texts) : len(self._texts) + len(state)] = state
            self._texts += self._decode(batch)
            children = Frontier.join([children, self._branch(batch.costs, bits)])
            children = children.cheapest(self._remaining, self._bar)
        return children

    def _branch(self, costs: Tensor, bits: Tensor) -> Frontier:
        """The children of the prefixes advanced last. Those that are whole candidates become guesses."""
        first = len(self._texts) - len(costs)
        lengths = torch.tensor(list(map(len, self._texts[first:])), device=costs.device)
        parts = []
        for length in lengths.unique().tolist():
            rows, tokens = torch.cartesian_prod((lengths == length).nonzero()[:, 0], self._fitting[length]).T
            longer = length + self._token_lengths[tokens]
            parts.append(Frontier(costs[rows] + bits[rows, tokens], longer, first + rows, tokens))
        children = Frontier.join(parts)
        whole = children.lengths == self._end
        self._keep(children.pick(whole).cheapest(self._wanted, self._bar))
        return children.pick(~whole)

    def _keep(self, leaves: Frontier) -> None:
        for text, cost in zip(self._decode(leaves), leaves.costs.tolist(), strict=True):
            # Subword tokens can spell one text in several ways.
            earlier_cost, queries = self._found.get(text, (math.inf, self._spent))
            self._found[text] = min(cost, earlier_cost), queries
        best = sorted(self._found.items(), key=lambda entry: entry[1])[: self._wanted]
        self._found = dict(best)
        if len(best) == self._wanted:
            self._bar = best[-1][1][0]

    def _decode(self, frontier: Frontier) -> list[str]:
        pairs = zip(frontier.parents.tolist(), frontier.tokens.tolist(), strict=True)
        return [self._texts[parent] + self._pieces[token] for parent, token in pairs]

    def _guesses(self) -> list[Guess]:
        return [Guess(text, queries) for text, (_, queries) in self._found.items()]


def _opening(oracle: LanguageOracle, form: SecretFormat) -> tuple[list[int], str]:
    """The tokens that all candidates begin with, and their text. A subword may reach back before a hole."""
    examples = form.sample(256, np.random.default_rng(0))
    encoded = oracle.tokenizer.encode(examples)
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*encoded, strict=False))
    tokens = [column[0] for column in shared]
    rest = oracle.tokenizer.decode(encoded[0][len(tokens) :])
    return tokens, examples[0][: max(0, len(form) - len(rest))]
