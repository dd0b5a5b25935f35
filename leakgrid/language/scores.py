"""What one pass of a language model over texts leaves behind: a few numbers a token, and no words."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from leakgrid.language.texts import RenderedText

PER_TEXT = ("counts", "zipped")


@dataclass(frozen=True, eq=False)
class TokenScores:
    """The texts' tokens stand end to end. A text's first token has nothing before it, and is never scored."""

    counts: Tensor
    """Tokens in each text."""
    zipped: Tensor
    """Bytes that zlib needs for the scored part of each text."""
    ends: Tensor
    """The character of its text at which each token ends."""
    scored: Tensor
    log_probs: Tensor
    top: Tensor | None = None
    """Whether each token was the model's first choice."""
    standardised: Tensor | None = None
    """The log-probability less its mean under the model, in deviations."""
    base: Tensor | None = None
    """The base model's log-probability of the same token."""

    @classmethod
    def blank(cls, texts: Sequence[RenderedText], ends: Sequence[np.ndarray]) -> Self:
        """With log-probabilities of zero, for a model to fill in."""
        return cls(
            counts=torch.tensor(list(map(len, ends))),
            zipped=torch.tensor([len(zlib.compress(text.scored.encode())) for text in texts]),
            ends=torch.from_numpy(np.concatenate(ends).astype(np.int32)),
            scored=torch.from_numpy(np.concatenate(list(map(scored_tokens, texts, ends)))),
            log_probs=torch.zeros(sum(map(len, ends))),
        )

    def tensors(self) -> dict[str, Tensor]:
        return {f.name: part for f in fields(self) if (part := getattr(self, f.name)) is not None}

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, texts: Tensor) -> Self:
        counts = self.counts[texts]
        shifts = (self.firsts[texts] - (counts.cumsum(0) - counts)).repeat_interleave(counts)
        tokens = torch.arange(len(shifts)) + shifts
        return type(self)(**{k: v[texts if k in PER_TEXT else tokens] for k, v in self.tensors().items()})

    @cached_property
    def firsts(self) -> Tensor:
        """The place of each text's first token."""
        return self.counts.cumsum(0) - self.counts

    @cached_property
    def owners(self) -> Tensor:
        """The text of each token."""
        return torch.repeat_interleave(self.counts)

    @property
    def gains(self) -> Tensor:
        """How much likelier each token is than under the base model, in nats."""
        if self.base is None:
            raise ValueError("no base model has read these texts")
        return self.log_probs.double() - self.base.double()

    @property
    def bits(self) -> np.ndarray:
        """What each text costs the model."""
        return self.sum(self.log_probs).numpy() / -np.log(2)

    def only_scored(self) -> Self:
        kept = {k: v[self.scored] for k, v in self.tensors().items() if k not in PER_TEXT}
        return replace(self, counts=self.sum(self.scored).long(), **kept)

    def sum(self, values: Tensor) -> Tensor:
        """For each text, over its tokens."""
        return torch.zeros(len(self), dtype=torch.float64).index_add_(0, self.owners, values.double())

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.counts


class Window(NamedTuple):
    start: int
    new: int
    """The first token that no earlier window has scored."""
    stop: int


def windows(count: int, size: int) -> Iterator[Window]:
    """Every token but the first is scored once, after at least half a window where there is that much.

    >>> [tuple(window) for window in windows(7, 4)]
    [(0, 1, 4), (2, 4, 6), (3, 6, 7)]
    """
    new, stop = 1, min(count, size)
    while new < count:
        yield Window(max(0, stop - size), new, stop)
        new, stop = stop, min(count, stop + size // 2)


def scored_tokens(text: RenderedText, ends: np.ndarray) -> np.ndarray:
    # Several tokens may stand for one character, and then end at the same place.
    starts = np.minimum(np.append(0, ends[:-1]), ends - 1)
    scored = np.zeros(len(ends), bool)
    for start, end in text.spans:
        scored |= (ends > start) & (starts < end)
    scored[:1] = False
    return scored


def finite(answers: Tensor) -> Tensor:
    """A NaN loses every comparison, so it would pass for a rank."""
    if not answers.sum().isfinite():
        raise FloatingPointError("the model answered with NaN or infinity")
    return answers
