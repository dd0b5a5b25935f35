"""A given language model and its texts, opened once for all the cells of a run."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from leakgrid.core.data import FinishedData, Grouping, Rows
from leakgrid.language.canaries import Planted
from leakgrid.language.parts import parts_of, scored_on, without_boilerplate
from leakgrid.language.scores import TokenScores, scored_tokens
from leakgrid.language.texts import Part, RenderedText, Text
from leakgrid.models.language.local import LocalModel, open_local
from leakgrid.models.language.server import Server
from leakgrid.models.loading import is_url
from leakgrid.models.options import LanguageOptions, ServerOptions
from leakgrid.models.querying import UNLIMITED
from leakgrid.readers.groups import cells_named, grouping
from leakgrid.readers.texts import Texts, read_texts
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter
from leakgrid.utils.seeds import derive

OPTIONS = (*LanguageOptions.model_fields, *ServerOptions.model_fields, "budget", "groups", "seed")
SHARD = 512
"""Texts in one stage of a pass. A run that is stopped loses at most that many."""
SPARE = 0.1
"""The share of a budget that is kept for retries."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TextData(FinishedData):
    """Its rows hold only the texts' hashes."""

    texts: Sequence[RenderedText] = field(kw_only=True)


class Candidate(NamedTuple):
    text: Text
    member: bool
    file: Texts
    row: int

    def __str__(self) -> str:
        return f"{self.file.name}, row {self.row}"


def _read_candidates(given: Given, canaries: Planted | None) -> list[Candidate]:
    """Members first. There are none if only canaries are audited."""
    if canaries and given.members.value is None and given.non_members.value is None:
        return []
    sides = zip(given.sides(), ("members", "non-members"), strict=True)
    members, others = [read_texts(source, given.options.text, name) for source, name in sides]
    if members.form != others.form:
        raise InputError(
            f"{members.name} holds {members.form} and {others.name} holds {others.form}; give both alike"
        )
    # Canaries are unlike any non-member, and would make the model seem to leak more.
    kept = [
        Candidate(text, file is members, file, row)
        for file in (members, others)
        for text, row in zip(file.texts, file.rows, strict=True)
        if not (canaries and canaries.label in text.words)
    ]
    if len({each.member for each in kept}) < 2:
        raise InputError(f"{members.name} or {others.name} holds nothing but canaries")
    return kept


def _grouping(candidates: Sequence[Candidate], column: str) -> Grouping:
    if not candidates:
        raise InputError("--group needs --members and --non-members")
    cells = {}
    for member, file in {each.member: each.file for each in candidates}.items():
        table = pd.DataFrame(list(file.rows.values()), list(file.rows))
        cells[member] = cells_named(table, column, file.name).to_dict()
    found = pd.Series([cells[each.member][each.row] for each in candidates])
    numbers = pd.to_numeric(found, errors="coerce")
    return grouping(column, numbers if numbers.count() == found.count() else found)


class LoadedLanguageModel(ExitStack):
    model: LocalModel | Server
    base: LocalModel | None = None

    def __init__(self, given: Given, seed: int, device: torch.device, reuse_answers: bool = False) -> None:
        super().__init__()
        self._scored: dict[Part, dict[str, torch.Tensor]] = {}
        self.options, self._seed, source = given.options, seed, given.source.value
        options, self.meter = given.options, Meter(given.options.budget or UNLIMITED)
        options.refuse_all_but(OPTIONS, "it is a language model")
        if given.train.value is not None or given.tried.value is not None:
            raise InputError("--train cannot be used here: give --base, a language model's reference")
        self.canaries = Planted.read(options.canaries) if options.canaries else None
        self.candidates = _read_candidates(given, self.canaries)
        if not is_url(source):
            options.refuse((*ServerOptions.model_fields, "budget"), "the model is not behind HTTP")
            self.model, self.base = open_local(source, options, device)
            return
        if options.base:
            self.base = open_local(options.base, options.model_copy(update={"base": None}), device)[0]
            # A server needs room for a token that it writes, and the base must read the same windows.
            self.base.window, self.base.identity = self.base.window - 1, f"{self.base.identity} less one"
        self.model = Server(source, options, self.base, self.meter, reuse_answers)
        self.callback(self.model.close)

    @cached_property
    def data(self) -> TextData:
        kept, texts = self.candidates, without_boilerplate(list(map(self._render, self.candidates)))
        self._refuse_unscored(texts)
        if isinstance(self.model, Server) and self.options.budget and texts:
            chosen = self._within_budget(self.model, texts)
            kept, texts = [kept[number] for number in chosen], [texts[number] for number in chosen]
        digests = b"".join(hashlib.blake2b(repr(text).encode(), digest_size=8).digest() for text in texts)
        inputs = torch.from_numpy(np.frombuffer(digests, np.int64).copy())[:, None]
        rows = Rows(inputs, torch.zeros_like(inputs))
        members = torch.tensor([each.member for each in kept], dtype=torch.bool)
        return TextData(
            "text",
            private=rows[members],
            evaluation=rows[~members],
            public=rows[:0],
            classes=("",),
            candidates=rows,
            members=members,
            where=list(map(str, kept)).__getitem__,
            places=[each.row for each in kept],
            groups=[_grouping(kept, column) for column in self.options.groups],
            texts=texts,
        )

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.data.texts, self.options.score_prompts)

    def on(self, part: Part, scores: TokenScores) -> TokenScores:
        """The pass, with that part as the one that is scored."""
        if part not in self._scored:
            self._scored[part] = scored_on(part, self.data.texts, scores)
        return replace(scores, **self._scored[part])

    def _render(self, candidate: Candidate) -> RenderedText:
        try:
            return self.model.render(candidate.text)
        except InputError as error:
            raise InputError(f"{candidate}: {error}") from None

    def _refuse_unscored(self, texts: list[RenderedText]) -> None:
        if not (tokenizer := self.model.tokenizer):
            return
        for first in range(0, len(texts), SHARD):
            for number, (_, ends) in enumerate(tokenizer.tokenise(texts[first : first + SHARD]), first):
                if not (len(ends) and scored_tokens(texts[number], ends).any()):
                    fault = "the text is a single token, which leaves nothing to predict"
                    raise InputError(f"{self.candidates[number]}: {fault}; remove the row")

    def _within_budget(self, server: Server, texts: list[RenderedText]) -> list[int]:
        """A random sample, if the budget does not cover them all. Canaries get half of it."""
        order = np.random.default_rng(derive(self._seed, "budget")).permutation(len(texts))
        costs = np.cumsum([server.requests(texts[number]) for number in order])
        allowed = self.meter.remaining // (2 if self.canaries else 1)
        chosen = sorted(order[costs <= (allowed if costs[-1] <= allowed else (1 - SPARE) * allowed)].tolist())
        if len({self.candidates[number].member for number in chosen}) < 2:
            budget = self.meter.budget
            raise InputError(f"--budget {budget:,} is too small: the texts need {costs[-1]:,} requests")
        if (count := len(chosen)) < len(texts):
            log.warning("The budget covers %s of the %s texts; they are drawn at random.", count, len(texts))
        return chosen


def requests_at_least(given: Given) -> int:
    """What a server will be sent, found without sending it anything."""
    if not is_url(given.source.value):
        return 0
    canaries = Planted.read(given.options.canaries) if given.options.canaries else None
    count = len(_read_candidates(given, canaries)) + (len(canaries.secrets) if canaries else 0)
    return min(count, given.options.budget or count)
