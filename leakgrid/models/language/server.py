"""A language model behind an OpenAI-compatible `/v1/completions`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from leakgrid.language.model import LanguageModel, TextAccess
from leakgrid.language.network import CausalNetwork
from leakgrid.language.scores import TokenScores, windows
from leakgrid.language.texts import WORDS, RenderedText
from leakgrid.language.tokenizers import Tokenised
from leakgrid.models.adapters.http import Endpoint, Refused, several_at_a_time
from leakgrid.models.options import Options
from leakgrid.readers.names import quoted
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import fingerprint, unique
from leakgrid.utils.meter import Meter

PROBE = (
    "In 1704, Isaac Newton published Opticks: a treatise of the reflexions, refractions and colours of light."
)
DISLIKED = (400, 404, 415, 422, 500, 501)
USUAL_WINDOW, CHARACTERS_A_TOKEN = 1024, 3
TIE = 1e-6
NO_LOG_PROBABILITIES = "the server gives none for a prompt; audit the model's folder, or serve it with vLLM"


class Echo(NamedTuple):
    """For each token of a prompt. The first has no figures."""

    ends: np.ndarray
    """Counted back from the prompt's end, until the windows are joined."""
    log_probs: np.ndarray
    best: np.ndarray
    """The log-probability of the likeliest token in its place, or NaN if the server does not say."""


class Request(NamedTuple):
    """For one window of a text."""

    prompt: dict[str, Any]
    tokens: int | None
    """How many the server must read, where that is known."""
    new: int = 0
    """The tokens at its end that no earlier window has scored. Without a tokenizer, the characters."""


class Server(LanguageModel):
    lacks: dict[TextAccess, str]
    _takes_tokens = _splits_alike = False

    def __init__(
        self, url: str, options: Options, base: CausalNetwork | None, meter: Meter, reuse: bool
    ) -> None:
        self._endpoint, self._concurrency = Endpoint(url, options), options.concurrency
        self.name, self.meter = self._endpoint.name, meter
        self.tokenizer = base.tokenizer if base else None
        self.window = base.window if base else options.window or USUAL_WINDOW
        root = re.sub(r"(/chat)?/completions$", "", self._endpoint.path.rstrip("/")) or "/v1"
        self._path, self._body = f"{root}/completions", self._model(root, options.served_model)
        probed = self._probe()
        self.lacks = {"whole distributions": "a server gives only a few; audit the model's folder"}
        if probed is None or np.isnan(probed.best[1:]).any():
            self.lacks["first choices"] = "the server does not say them"
        if probed is None:
            self.lacks["log-probabilities"] = NO_LOG_PROBABILITIES
        # Training moves every log-probability, but need not change what a model writes after the probe.
        answers = fingerprint(probed.log_probs[1:].round(4)) if probed and reuse else unique()
        self.identity = fingerprint((self.name, self._body, self.window, base is None, answers))

    def requests(self, rendered: RenderedText) -> int:
        """How many it takes to score the text."""
        return 1 if "log-probabilities" in self.lacks else len(list(self._requests(rendered)))

    def score(self, texts: Sequence[RenderedText]) -> TokenScores:
        cuts = [list(self._requests(text)) for text in texts]
        echoes = iter(several_at_a_time(self._echo, list(chain(*cuts)), self._concurrency))
        whole = [self._joined(cut, list(islice(echoes, len(cut)))) for cut in cuts]
        ends = [each.ends for each in (self.tokenizer.tokenise(texts) if self.tokenizer else whole)]
        scores = TokenScores.blank(texts, ends)
        _, log_probs, best = (torch.from_numpy(np.concatenate(part)) for part in zip(*whole, strict=True))
        log_probs[scores.firsts] = 0
        if not log_probs.isfinite().all():
            raise FloatingPointError(f"{self.name} gave no finite log-probability for some tokens")
        top = log_probs >= best - TIE if "first choices" not in self.lacks else None
        return replace(scores, log_probs=log_probs.float(), top=top)

    def generate(self, prompts: Sequence[tuple[RenderedText, int]]) -> list[str]:
        asked = [self._context(prompt) | {"max_tokens": most} for prompt, most in prompts]
        return [choice["text"] for choice in several_at_a_time(self._ask, asked, self._concurrency)]

    def close(self) -> None:
        self._endpoint.close()

    def _model(self, root: str, name: str | None) -> dict[str, str]:
        if name is None:
            served = []
            # A gateway may pass on completions alone.
            with suppress(LookupError, TypeError), _unless_disliked(405):
                served = [str(each["id"]) for each in self._endpoint.get(f"{root}/models")["data"]]
            if len(served) > 1:
                raise InputError(f"{self.name} serves {quoted(served)}; choose one with --served-model")
            name = served[0] if served else None
        return {"model": name} if name else {}

    def _probe(self) -> Echo | None:
        """Some servers answer a request for the prompt's log-probabilities with those of what they write."""
        tokens = self.tokenizer and self.tokenizer.tokenise([RenderedText.whole(PROBE)])[0].tokens.tolist()
        for self._written in (0, 1):
            if echo := self._probed(PROBE):
                if tokens:
                    self._check_count(len(echo.ends), len(tokens), slack=1)
                    self._splits_alike = len(echo.ends) == len(tokens)
                    by_tokens = self._probed(tokens)
                    self._takes_tokens = by_tokens is not None and len(by_tokens.ends) == len(tokens)
                return echo
        written = self._ask({"prompt": PROBE}, max_tokens=4)["text"]
        if tokens:
            with _unless_disliked():
                self._takes_tokens = self._ask({"prompt": tokens}, max_tokens=4)["text"] == written
        return None

    def _probed(self, prompt: str | list[int]) -> Echo | None:
        with suppress(_NoEcho), _unless_disliked():
            # The probe is plain ASCII. Tokens that are parts of other characters may be spelt as nothing.
            return self._echo(Request({"prompt": prompt}, None), "I.?s.?a.?a.?c.*l.?i.?g.?h.?t")
        return None

    def _ask(self, prompt: dict[str, Any], **settings: Any) -> dict[str, Any]:
        # Some servers penalise repeats by default, which would hide a text that repeats itself.
        greedy = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0}
        reply = self._endpoint.post(self._path, self._body | greedy | settings | prompt, self.meter, 1)
        try:
            return reply["choices"][0] | {"text": "" + reply["choices"][0]["text"]}
        except (LookupError, TypeError):
            raise InputError(f"the reply of {self.name} holds no completion under `choices`") from None

    def _echo(self, request: Request, shape: str = "") -> Echo:
        choice = self._ask(request.prompt, echo=True, logprobs=1, max_tokens=self._written)
        try:
            found = choice["logprobs"]
            count = len(found["tokens"]) - self._written
            rivals = (found.get("top_logprobs") or [None] * count)[:count]
            best = np.array([max(each.values()) if each else None for each in rivals], float)
            log_probs = np.array(found["token_logprobs"][:count], float)
            lengths = np.array([len(token) for token in found["tokens"][:count]])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise _NoEcho(self.name) from None
        complete = len(log_probs) == len(best) == count > 1 and not np.isnan(log_probs[1:]).all()
        if not (complete and re.search(shape, "".join(found["tokens"]))):
            raise _NoEcho(self.name)
        if request.tokens is not None:
            self._check_count(count, request.tokens)
        # From the end, because the server may have put a token of its own in front.
        return Echo(lengths.cumsum() - lengths.sum(), log_probs, best)

    def _check_count(self, theirs: int, ours: int, slack: int = 0) -> None:
        if abs(theirs - ours) > slack:
            raise InputError(
                f"{self.name} and the base model have different tokenizers, or the server cuts texts "
                f"short or adds tokens: one text is {theirs} tokens there and {ours} here"
            )

    def _requests(self, rendered: RenderedText) -> Iterator[Request]:
        if self.tokenizer:
            (own,) = self.tokenizer.tokenise([rendered])
            for start, new, stop in windows(len(own.tokens), self.window):
                prompt = self._prompt(rendered, own, start, stop)
                # Text that is cut out of a longer one may fall into other tokens.
                known = self._takes_tokens or not start
                yield Request(prompt, stop - start if known else None, stop - new)
            return
        ends = [0, *(match.end() for match in re.finditer(WORDS, rendered.text))]
        for start, new, stop in windows(len(ends), max(2, self.window // 4)):
            text = rendered.text[ends[max(0, start - 1)] : ends[stop - 1]]
            yield Request({"prompt": text}, None, ends[stop - 1] - ends[new - 1])

    def _context(self, rendered: RenderedText) -> dict[str, Any]:
        """Half a window of the text before it is what scoring would give."""
        if not self.tokenizer:
            return {"prompt": rendered.text[-self.window // 2 * CHARACTERS_A_TOKEN :]}
        (own,) = self.tokenizer.tokenise([rendered])
        stop = self.tokenizer.before_end(rendered, own)
        return self._prompt(rendered, own, max(0, stop - self.window // 2), stop)

    def _prompt(self, rendered: RenderedText, own: Tokenised, start: int, stop: int) -> dict[str, Any]:
        """A server adds special tokens to text, and none to a list of tokens."""
        # A whole plain text goes as text, so that its count shows a tokenizer with tokens of its own.
        if self._splits_alike and not rendered.templated and stop - start == len(own.tokens):
            return {"prompt": rendered.text}
        if self._takes_tokens:
            return {"prompt": own.tokens[start:stop].tolist()}
        assert self.tokenizer
        added = self.tokenizer.pretrained("")["input_ids"][:1]
        opened = own.tokens[start : start + 1].tolist() == added
        start += opened
        text = rendered.text[own.ends[start - 1] if start else 0 : own.ends[stop - 1]]
        return {"prompt": text} | ({"add_special_tokens": False} if added and not opened else {})

    def _joined(self, cut: Sequence[Request], echoes: Sequence[Echo]) -> Echo:
        parts, end = list[Echo](), 0
        for request, echo in zip(cut, echoes, strict=True):
            count = request.new if self.tokenizer else int((echo.ends > -request.new).sum())
            kept, end = slice(len(echo.ends) - count if parts else 0, None), end + request.new
            parts.append(Echo((end + echo.ends[kept]).clip(min=0), echo.log_probs[kept], echo.best[kept]))
        return Echo(*map(np.concatenate, zip(*parts, strict=True)))


@contextmanager
def _unless_disliked(*also: int) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.status not in (*DISLIKED, *also):
            raise


class _NoEcho(InputError):
    def __init__(self, server: str) -> None:
        super().__init__(f"{server} left out the log-probabilities of a prompt")
