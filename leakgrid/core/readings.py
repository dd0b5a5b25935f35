"""What one pass of a language model over texts leaves behind: a few numbers a token, and no words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

PER_TEXT = ("counts", "zipped")


@dataclass(frozen=True, eq=False)
class Readings:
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

    def tensors(self, role: str = "") -> dict[str, Tensor]:
        return {role + f.name: part for f in fields(self) if (part := getattr(self, f.name)) is not None}

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], role: str = "") -> Self | None:
        found = {f.name: tensors[role + f.name] for f in fields(cls) if role + f.name in tensors}
        return cls(**found) if found else None

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> Self:
        stored = [part.tensors() for part in parts]
        shared = set.intersection(*map(set, stored))
        return cls(**{name: torch.cat([each[name] for each in stored]) for name in shared})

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

    def only_scored(self) -> Self:
        kept = {k: v[self.scored] for k, v in self.tensors().items() if k not in PER_TEXT}
        return replace(self, counts=self.sum(self.scored).long(), **kept)

    def sum(self, values: Tensor) -> Tensor:
        """For each text, over its tokens."""
        return torch.zeros(len(self), dtype=torch.float64).index_add_(0, self.owners, values.double())

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.counts
