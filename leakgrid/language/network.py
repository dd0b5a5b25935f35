"""A language model that runs in this process, as a torch module."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from leakgrid.language.model import Decoder, LanguageModel, Step
from leakgrid.language.scores import TokenScores, Window, finite, windows
from leakgrid.language.texts import RenderedText
from leakgrid.language.tokenizers import AfterPrompt, Tokenizer
from leakgrid.utils.errors import InputError

USUAL_WINDOW = 2048
LOGITS_AT_ONCE = {"cpu": 2**25, "cuda": 2**28}
SUMMARISED_AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
"""On a CPU, few enough to stay in its cache."""
LEAST_LOG_PROBABILITY, LEAST_VARIANCE = -1e4, 1e-8


class CausalNetwork(nn.Module, LanguageModel):
    """From tokens (records, time) to logits of the next (records, time, vocabulary)."""

    tokenizer: Tokenizer

    def __init__(self, tokenizer: Tokenizer, window: int = USUAL_WINDOW) -> None:
        """`window` is the most tokens that are scored together."""
        super().__init__()
        self.tokenizer, self.window = tokenizer, window

    @abstractmethod
    def blank_state(self, prefixes: int) -> Tensor:
        """The state before any token has been read."""

    @abstractmethod
    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Read one more token for each prefix. Gives the new state and the next token's logits."""

    def stepper(self) -> Step:
        """`step`, for as long as the weights do not change. It may keep what it has worked out."""
        return self.step

    def state_after(self, tokens: Tensor) -> Tensor:
        state = self.blank_state(1)
        for token in tokens:
            state = self.step(state, token[None])[0]
        return state

    @property
    def vocabulary_size(self) -> int:
        return len(self.tokenizer.pieces)

    @torch.no_grad()
    def decoder(self, prompt: RenderedText | None) -> Decoder:
        if prompt is None:
            return Decoder(self.tokenizer, self.blank_state(1), self.stepper())
        tokenizer = AfterPrompt(self.tokenizer, prompt)
        before = torch.tensor(tokenizer.before_start, dtype=torch.long, device=self.blank_state(1).device)
        return Decoder(tokenizer, self.state_after(before), self.stepper())

    @torch.no_grad()
    def generate(self, prompts: Sequence[tuple[RenderedText, int]]) -> list[str]:
        device, written = self.blank_state(1).device, []
        for prompt, most in prompts:
            (own,) = self.tokenizer.tokenise([prompt])
            tokens = own.tokens[: self.tokenizer.before_end(prompt, own)].tolist()
            for _ in range(most):
                logits = self(torch.tensor([tokens[1 - self.window :]], device=device))
                tokens.append(int(finite(logits[0, -1, : len(self.tokenizer.pieces)]).argmax()))
            written.append(self.tokenizer.decode(tokens[len(tokens) - most :]))
        return written

    @torch.no_grad()
    def score(self, texts: Sequence[RenderedText]) -> TokenScores:
        """In windows, batched by length, keeping three numbers a token."""
        tokenised, ends = zip(*self.tokenizer.tokenise(texts), strict=True)
        scores, tokens = TokenScores.blank(texts, ends), torch.from_numpy(np.concatenate(tokenised)).long()
        if (tokens >= self.vocabulary_size).any():
            raise InputError(f"the texts have tokens that {self.name} does not know; its tokenizer differs")
        waiting = [
            Window(first + start, first + new, first + stop)
            for first, count in zip(scores.firsts.tolist(), scores.counts.tolist(), strict=True)
            for start, new, stop in windows(count, self.window)
        ]
        waiting.sort(key=lambda each: each.stop - each.start)
        device, figures = self.blank_state(1).device, torch.zeros(3, len(tokens))
        at_once = LOGITS_AT_ONCE[device.type] // self.vocabulary_size
        while waiting:
            rows = max(1, at_once // (waiting[-1].stop - waiting[-1].start))
            waiting, batch = waiting[:-rows], waiting[-rows:]
            # A causal model never sees the padding on the right.
            inputs = pad_sequence([tokens[start : stop - 1] for start, _, stop in batch], batch_first=True)
            for logits, (start, new, stop) in zip(self(inputs.to(device)), batch, strict=True):
                wanted = tokens[new:stop].to(device)
                figures[:, new:stop] = _summary(logits[new - 1 - start : stop - 1 - start], wanted)
        log_probs, top, standardised = (row.clone() for row in figures)
        return replace(scores, log_probs=finite(log_probs), top=top.bool(), standardised=standardised)


def _summary(logits: Tensor, tokens: Tensor) -> Tensor:
    """Each token's log-probability, whether it was the first choice, and its standardised figure."""
    size, parts = max(1, SUMMARISED_AT_ONCE[logits.device.type] // logits.shape[1]), []
    for part, wanted in zip(logits.split(size), tokens.split(size), strict=True):
        log_probs = part.float().log_softmax(-1).clamp_(min=LEAST_LOG_PROBABILITY)
        own = log_probs.gather(1, wanted[:, None])[:, 0]
        weighted = log_probs.exp().mul_(log_probs)
        mean = weighted.sum(1)
        variance = weighted.mul_(log_probs).sum(1) - mean.square()
        standardised = (own - mean) / variance.clamp(min=LEAST_VARIANCE).sqrt()
        parts.append(torch.stack([own, own >= log_probs.amax(1), standardised]))
    return torch.cat(parts, dim=1)
