"""A language model behind an OpenAI-compatible `/v1/completions`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from leakgrid.core.errors import InputError
from leakgrid.core.fingerprint import fingerprint, unique
from leakgrid.core.meter import Meter
from leakgrid.core.reading import blank, windows
from leakgrid.core.readings import Readings
from leakgrid.core.text_model import TextModel
from leakgrid.core.texts import WORDS, Passage, Text
from leakgrid.models.endpoint import Endpoint, Refused
from leakgrid.models.language.spelling import Speller
from leakgrid.models.options import Options
from leakgrid.models.waves import several_at_a_time
from leakgrid.readers.names import quoted

PROBE = (
    "In 1704, Isaac Newton published Opticks: a treatise of the reflexions, refractions and colours of light."
)
DISLIKED = (400, 404, 415, 422, 500, 501)
USUAL_WINDOW, CHARACTERS_A_TOKEN = 1024, 3
TIE = 1e-6


class Echo(NamedTuple):
    """For each token of a prompt. The first has no figures."""

    ends: np.ndarray
    log_probs: np.ndarray
    best: np.ndarray
    """The log-probability of the likeliest token in its place, or NaN if the server does not say."""


class Server(TextModel):
    steps = False

    def __init__(
        self, url: str, options: Options, speller: Speller, window: int | None, meter: Meter
    ) -> None:
        self._endpoint = Endpoint(url, options.timeout, options.retries, options.concurrency)
        self.name, self.speller, self.meter = self._endpoint.name, speller, meter
        self.window, self._concurrency = window or USUAL_WINDOW, options.concurrency
        root = re.sub(r"(/chat)?/completions$", "", self._endpoint.path.rstrip("/")) or "/v1"
        self._path, self._body = f"{root}/completions", self._model(root, options.served_model)
        self._written, probed = self._probe()
        self.reads = probed is not None
        self.ranks = probed is not None and not np.isnan(probed.best[1:]).any()
        # Training moves every log-probability, but need not change what a model writes after the probe.
        answers = unique() if probed is None else fingerprint(probed.log_probs[1:].round(4))
        self.identity = fingerprint((self.name, self._body, self.window, speller.tokenizer is None, answers))

    def spell(self, text: Text) -> Passage:
        return self.speller.spell(text)

    def requests(self, passage: Passage) -> int:
        """How many it takes to read the passage."""
        return len(list(self._windows(self._units([passage])[0]))) if self.reads else 1

    def read(self, passages: Sequence[Passage]) -> Readings:
        units = self._units(passages)
        cuts = [list(self._windows(ends)) for ends in units]
        prompts = [
            p.text[start:stop] for p, cut in zip(passages, cuts, strict=True) for start, _, stop, _ in cut
        ]
        echoes = iter(several_at_a_time(self._echo, prompts, self._concurrency))
        texts = [self._joined(cut, list(islice(echoes, len(cut)))) for cut in cuts]
        readings = blank(passages, units if self.speller.tokenizer else [text.ends for text in texts])
        _, log_probs, best = (torch.from_numpy(np.concatenate(part)) for part in zip(*texts, strict=True))
        log_probs[readings.firsts] = 0
        if not log_probs.isfinite().all():
            raise FloatingPointError(f"{self.name} gave no finite log-probability for some tokens")
        top = log_probs >= best - TIE if self.ranks else None
        return replace(readings, log_probs=log_probs.float(), top=top, standardised=None)

    def complete(self, prompts: Sequence[tuple[str, int]]) -> list[str]:
        def written(prompt: tuple[str, int]) -> str:
            # Half a window of the text before it is what a reading would give.
            text = prompt[0][-self.window // 2 * CHARACTERS_A_TOKEN :]
            return self._ask(text, max_tokens=prompt[1])["text"]

        return several_at_a_time(written, prompts, self._concurrency)

    def close(self) -> None:
        self._endpoint.close()

    def _model(self, root: str, name: str | None) -> dict[str, str]:
        if name is None:
            try:
                served = [str(each["id"]) for each in self._endpoint.get(f"{root}/models")["data"]]
            except (Refused, LookupError, TypeError) as error:  # A gateway may pass on completions alone.
                if isinstance(error, Refused) and error.status not in (*DISLIKED, 405):
                    raise
                served = []
            if len(served) > 1:
                raise InputError(f"{self.name} serves {quoted(served)}; choose one with --served-model")
            name = served[0] if served else None
        return {"model": name} if name else {}

    def _probe(self) -> tuple[int, Echo | None]:
        """Some servers answer a request for the prompt's log-probabilities with those of what they write."""
        for self._written in (0, 1):
            try:
                echo = self._echo(PROBE)
            except _NoEcho:
                continue
            except Refused as refusal:
                if refusal.status not in DISLIKED:
                    raise
                continue
            if self.speller.tokenizer:
                self._joined(list(self._windows(self._units([Passage.whole(PROBE)])[0], len(PROBE))), [echo])
            return self._written, echo
        self.complete([(PROBE, 1)])
        return 0, None

    def _ask(self, prompt: str, **settings: Any) -> dict[str, Any]:
        # Some servers penalise repeats by default, which would hide a text that repeats itself.
        greedy = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0}
        reply = self._endpoint.post(
            self._path, self._body | greedy | settings | {"prompt": prompt}, self.meter, 1
        )
        try:
            return reply["choices"][0] | {"text": "" + reply["choices"][0]["text"]}
        except (LookupError, TypeError):
            raise InputError(f"the reply of {self.name} holds no completion under `choices`") from None

    def _echo(self, prompt: str) -> Echo:
        choice = self._ask(prompt, echo=True, logprobs=1, max_tokens=self._written)
        try:
            found = choice["logprobs"]
            count = len(found["tokens"]) - self._written
            rivals = (found.get("top_logprobs") or [None] * count)[:count]
            best = np.array([max(each.values()) if each else None for each in rivals], float)
            log_probs = np.array(found["token_logprobs"][:count], float)
            lengths = np.array([len(token) for token in found["tokens"][:count]])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise _NoEcho(self.name) from None
        if not (len(log_probs) == len(best) == count > 1) or np.isnan(log_probs[1:]).all():
            raise _NoEcho(self.name)
        # The probe is plain ASCII. Tokens that are parts of other characters may be spelt as nothing.
        if prompt == PROBE and not re.search("I.?s.?a.?a.?c.*l.?i.?g.?h.?t", "".join(found["tokens"])):
            raise _NoEcho(self.name)
        # From the end, because the server may have put a token of its own in front.
        return Echo((len(prompt) - lengths.sum() + lengths.cumsum()).clip(min=0), log_probs, best)

    def _units(self, passages: Sequence[Passage]) -> list[np.ndarray]:
        """Where each token ends. Without a tokenizer, words stand in for tokens."""
        if self.speller.tokenizer:
            return [each.ends for each in self.speller.tokenise(passages)]
        ends = ([match.end() for match in re.finditer(WORDS, p.text)] for p in passages)
        return [np.array([0, *each]) for each in ends]

    def _windows(self, ends: np.ndarray, size: int | None = None) -> Iterator[tuple[int, int, int, int]]:
        """Characters at which each starts, has its new tokens and stops, and how many tokens are new."""
        # Room is left for a token that the server puts in front, and for one that it writes.
        size = size or (self.window - 2 if self.speller.tokenizer else max(2, self.window // 4))
        for start, new, stop in windows(len(ends), size):
            yield int(ends[start - 1]) if start else 0, int(ends[new - 1]), int(ends[stop - 1]), stop - new

    def _joined(self, cut: Sequence[tuple[int, int, int, int]], echoes: Sequence[Echo]) -> Echo:
        parts = []
        for place, ((start, new, _, count), echo) in enumerate(zip(cut, echoes, strict=True)):
            if not self.speller.tokenizer:
                count = int((start + echo.ends > new).sum()) if place else len(echo.ends)
            elif not place:
                count += 1
                if not 0 <= len(echo.ends) - count <= 1:
                    raise InputError(
                        f"{self.name} and the base model have different tokenizers, or the server cuts texts "
                        f"short: one text is {len(echo.ends)} tokens there and {count} here"
                    )
            kept = slice(len(echo.ends) - count, None)
            parts.append(Echo(start + echo.ends[kept], echo.log_probs[kept], echo.best[kept]))
        return Echo(*map(np.concatenate, zip(*parts, strict=True)))


class _NoEcho(InputError):
    def __init__(self, server: str) -> None:
        super().__init__(f"{server} left out the log-probabilities of a prompt")
