"""A given language model, opened once for all the cells of a run."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from leakgrid.core.attack import TextAccess
from leakgrid.core.planted import Planted
from leakgrid.core.reading import scored_tokens
from leakgrid.core.readings import Readings
from leakgrid.core.text_model import TextData
from leakgrid.core.texts import Part, Passage
from leakgrid.models.language.local import LocalModel, open_local
from leakgrid.models.language.server import Server
from leakgrid.models.language.spelling import Speller
from leakgrid.models.loading import is_url
from leakgrid.models.options import LanguageOptions, ServerOptions
from leakgrid.models.querying import UNLIMITED
from leakgrid.targets.given.target import Given
from leakgrid.targets.language.parts import parts_of, scored_on, without_boilerplate
from leakgrid.targets.language.texts import Sides
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter
from leakgrid.utils.seeds import derive

OPTIONS = (*LanguageOptions.model_fields, *ServerOptions.model_fields, "budget", "groups", "seed")
SHARD = 512
"""Texts in one stage of a pass. A run that is stopped loses at most that many."""
SPARE = 0.1
"""The share of a budget that is kept for retries."""

log = logging.getLogger(__name__)


class OpenedLanguage(ExitStack):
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
        self.planted = Planted.read(options.canaries) if options.canaries else None
        self.sides = Sides.read(given, self.planted)
        if not is_url(source):
            options.refuse((*ServerOptions.model_fields, "budget"), "the model is not behind HTTP")
            self.model, self.base = open_local(source, options, device)
            return
        if options.base:
            base = open_local(options.base, options.model_copy(update={"base": None}), device)[0]
            # A server needs room for a token that it writes, and the base must read the same windows.
            self.base = replace(base, window=base.window - 1, identity=f"{base.identity} less one")
        speller, window = (
            (self.base.speller, self.base.window) if self.base else (Speller(None), options.window)
        )
        self.model = Server(source, options, speller, window, self.meter, reuse_answers)
        self.callback(self.model.close)

    @cached_property
    def lacks(self) -> dict[TextAccess, str]:
        """What the attacks cannot have, and why."""
        lacks: dict[TextAccess, str] = {}
        if self.base is None:
            lacks["a base model"] = "give --base, the model that this one was fine-tuned from"
        if isinstance(self.model, Server):
            lacks["whole distributions"] = "a server gives only a few; audit the model's folder"
            if not self.model.ranks:
                lacks["first choices"] = "the server does not say them"
            if not self.model.reads:
                lacks["log-probabilities"] = (
                    "the server gives none for a prompt; audit the model's folder, or serve it with vLLM"
                )
        return lacks

    @cached_property
    def data(self) -> TextData:
        sides = self.sides
        passages = without_boilerplate(list(map(self._spell, range(len(sides.kept)))))
        self._refuse_unscored(passages)
        if isinstance(self.model, Server) and self.options.budget and passages:
            chosen = self._within_budget(self.model, passages)
            sides, passages = (
                replace(sides, kept=[sides.kept[n] for n in chosen]),
                [passages[n] for n in chosen],
            )
        return sides.data(passages, self.planted, self.options)

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.data.passages, self.options.score_prompts)

    def on(self, part: Part, read: Readings) -> Readings:
        """The pass, with that part as the one that is scored."""
        if part not in self._scored:
            self._scored[part] = scored_on(part, self.data.passages, read)
        return replace(read, **self._scored[part])

    def _spell(self, candidate: int) -> Passage:
        side, place, _ = self.sides.kept[candidate]
        try:
            return self.model.spell(self.sides.files[side].texts[place])
        except InputError as error:
            raise InputError(f"{self.sides.where(candidate)}: {error}") from None

    def _refuse_unscored(self, passages: list[Passage]) -> None:
        speller = self.model.speller
        for first in range(0, len(passages), SHARD):
            part = passages[first : first + SHARD]
            ends = [each.ends for each in speller.tokenise(part)] if speller.tokenizer else [None] * len(part)
            for number, (passage, own) in enumerate(zip(part, ends, strict=True), first):
                if own is not None and not (len(own) and scored_tokens(passage, own).any()):
                    raise InputError(
                        f"{self.sides.where(number)}: the text is a single token, which leaves nothing to "
                        "predict; remove the row"
                    )

    def _within_budget(self, server: Server, passages: list[Passage]) -> list[int]:
        """A random sample, if the budget does not cover them all. Canaries get half of it."""
        order = np.random.default_rng(derive(self._seed, "budget")).permutation(len(passages))
        costs = np.cumsum([server.requests(passages[number]) for number in order])
        allowed = self.meter.remaining // (2 if self.planted else 1)
        chosen = sorted(order[costs <= (allowed if costs[-1] <= allowed else (1 - SPARE) * allowed)].tolist())
        if len({self.sides.kept[number][0] for number in chosen}) < 2:
            raise InputError(
                f"--budget {self.meter.budget:,} is too small: the texts need {costs[-1]:,} requests"
            )
        if len(chosen) < len(passages):
            log.warning(
                "The budget covers %s of the %s texts; they are drawn at random.", len(chosen), len(passages)
            )
        return chosen


def requests_at_least(given: Given) -> int:
    """What a server will be sent, found without sending it anything."""
    if not is_url(given.source.value):
        return 0
    planted = Planted.read(given.options.canaries) if given.options.canaries else None
    count = len(Sides.read(given, planted).kept) + (len(planted.secrets) if planted else 0)
    return min(count, given.options.budget or count)
