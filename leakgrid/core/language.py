"""What a language model is to the rest of leakgrid, and the oracle through which it is queried."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from leakgrid.core.data import IGNORED, Rows
from leakgrid.utils.meter import Meter

Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Vocabulary(ABC):
    """How a model reads text."""

    start: int
    """The token that opens every record."""

    pieces: Sequence[str]
    """The text of each token; empty for a token that stands for none."""

    by_character: bool
    """Whether each character is one token, whatever its neighbours are."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise each text as a record of its own, without the opening token."""

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self.pieces[token] for token in tokens)

    def records(self, tokens: Sequence[int], window: int) -> Rows:
        """Cut tokens into records of `window` tokens, padding the last."""
        labels = torch.tensor([*tokens, *[IGNORED] * (-len(tokens) % window)]).view(-1, window)
        inputs = labels.where(labels != IGNORED, self.start).roll(1, dims=1)
        inputs[:, 0] = self.start
        return Rows(inputs, labels)


class LanguageModel(nn.Module, ABC):
    """A network from tokens (records, time) to logits of the next (records, time, vocabulary).

    It can also read one token at a time. Its state is then one tensor with a row for each prefix
    and a shape that never changes, so a search can copy, drop and mix rows as it likes.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    @abstractmethod
    def blank_state(self, prefixes: int) -> Tensor:
        """The state before any token has been read."""

    @abstractmethod
    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Read one more token for each prefix. Gives the new state and the next token's logits."""

    def stepper(self) -> Step:
        """`step`, for as long as the weights do not change. It may keep what it has worked out."""
        return self.step


class TextOracle(Meter):
    """Advances prefixes by one token. Each prefix advanced is one query."""

    def __init__(self, model: nn.Module, budget: int = sys.maxsize) -> None:
        if not isinstance(model, LanguageModel):
            raise TypeError(f"{type(model).__name__} is not a language model")
        super().__init__(budget)
        self._step, self._blank = model.stepper(), model.blank_state(1)
        self.vocabulary, self.device = model.vocabulary, self._blank.device
        widest = max(len(self.vocabulary.pieces), self._blank.numel())
        self.batch = min(2048, max(16, 2**24 // widest))
        """How many prefixes to advance at once. Each depth of a walk holds their scores."""

    def read(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Open a record and read `tokens`. Gives what `advance` gives after the last of them."""
        state = self._blank
        for token in (self.vocabulary.start, *tokens):
            state, bits = self.advance(state, torch.tensor([token], device=self.device))
        return state, bits

    @torch.no_grad()
    def advance(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the new state, and the cost in bits of every token that could come next."""
        self.charge(len(tokens))
        state, logits = self._step(state, tokens)
        bits = logits.log_softmax(-1).div_(-math.log(2))
        # A NaN loses every comparison, so it would pass for a rank.
        if not bits.sum().isfinite():
            raise FloatingPointError("the model answered with NaN or infinity")
        return state, bits
