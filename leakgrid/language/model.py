"""The one contract through which games reach a language model, wherever it was trained and runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

from leakgrid.language.chats import render
from leakgrid.language.scores import TokenScores
from leakgrid.language.texts import RenderedText, Text
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.utils.errors import InputError

TextAccess = Literal["a base model", "log-probabilities", "first choices", "whole distributions"]
Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the states of some prefixes and one more token for each, to their new states and the next logits."""


class Decoder(NamedTuple):
    """What a search needs to go on from a prompt, one token at a time."""

    tokenizer: Tokenizer
    state: Tensor
    """One row. Its shape never changes, so a search can copy, drop and mix rows as it likes."""
    step: Step


class LanguageModel(ABC):
    name = "the model"
    tokenizer: Tokenizer | None
    """None for a server that comes without a base model."""
    lacks: Mapping[TextAccess, str] = {}
    """What it does not give, and why."""

    def render(self, text: Text) -> RenderedText:
        """The text as training gave it to the model."""
        return render(text, self.tokenizer and self.tokenizer.pretrained)

    @abstractmethod
    def score(self, texts: Sequence[RenderedText]) -> TokenScores:
        """The log-probability of each token after those before it."""

    @abstractmethod
    def generate(self, prompts: Sequence[tuple[RenderedText, int]]) -> list[str]:
        """What it writes greedily after each prompt, in at most so many tokens."""

    def decoder(self, prompt: RenderedText | None) -> Decoder:
        """Without a prompt, it starts a training record."""
        raise InputError(f"it needs whole distributions: {self.lacks['whole distributions']}")
