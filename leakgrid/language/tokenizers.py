"""Tokenizers: of characters, of subwords, and for what follows a prompt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from leakgrid.language.texts import RenderedText
from leakgrid.utils.errors import InputError

START, UNKNOWN = "", "\N{REPLACEMENT CHARACTER}"


class Tokenised(NamedTuple):
    tokens: np.ndarray
    ends: np.ndarray
    """The character at which each token ends."""


class Tokenizer(ABC):
    start: int
    """The token that opens every record."""
    pieces: Sequence[str]
    """The text of each token; empty for a token that stands for none."""
    by_character = False
    """Whether each character is one token, whatever its neighbours are."""
    pretrained: Any = None
    """The Hugging Face tokenizer behind it, which has the chat template."""

    def __deepcopy__(self, memo: dict) -> Self:
        """It never changes, and DP-SGD copies a network for every record."""
        return self

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise each text as a record of its own, without the opening token."""

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self.pieces[token] for token in tokens)

    def tokenise(self, texts: Sequence[RenderedText]) -> list[Tokenised]:
        """With the special tokens that training adds."""
        records = (text.tokens or self.encode([text.text])[0] for text in texts)
        return [
            Tokenised(np.array([self.start, *tokens]), np.cumsum([0, *(len(self.pieces[t]) for t in tokens)]))
            for tokens in records
        ]

    def before_end(self, prompt: RenderedText, own: Tokenised) -> int:
        """How many of a prompt's tokens to go on from: all, but for one that was added to close it."""
        end = self.pretrained and self.pretrained.eos_token_id
        return len(own.tokens) - (not prompt.templated and own.tokens[1:][-1:].tolist() == [end])


class Alphabet(Tokenizer):
    by_character = True

    def __init__(self, pieces: Sequence[str]) -> None:
        self.pieces = pieces
        self._tokens = {piece: token for token, piece in enumerate(pieces)}
        self.start = self._tokens[START]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        unknown = self._tokens[UNKNOWN]
        return [[self._tokens.get(character, unknown) for character in text] for text in texts]


class Subwords(Tokenizer):
    def __init__(self, pretrained: Any) -> None:
        self.pretrained = pretrained

    @cached_property
    def start(self) -> int:  # type: ignore[override]
        own = self.pretrained
        openers = [token for token in (own.bos_token_id, own.eos_token_id) if token is not None]
        if not openers or len(own) <= len(own.all_special_ids):
            raise InputError(f"{own.name_or_path} has no tokenizer with a token that can open a record")
        return openers[0]

    @cached_property
    def pieces(self) -> Sequence[str]:  # type: ignore[override]
        # Some tokenizers drop a leading space, so each token is decoded as it is after another.
        (anchor,) = self.encode(["a"])
        pairs = [anchor, *([*anchor, token] for token in range(len(self.pretrained)))]
        alone, *decoded = self.pretrained.batch_decode(
            pairs, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return [text.removeprefix(alone) for text in decoded]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.pretrained(list(texts), **options)["input_ids"]


class CheckpointTokenizer(Subwords):
    """It adds its own special tokens, as it did in the user's training."""

    def tokenise(self, texts: Sequence[RenderedText]) -> list[Tokenised]:
        encoded = self.pretrained(
            [text.text for text in texts],
            add_special_tokens=not texts[0].templated,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
        if "offset_mapping" not in encoded:
            raise InputError(f"{self.pretrained.name_or_path} needs a fast tokenizer, with a tokenizer.json")
        # A special token that the tokenizer adds has the offsets (0, 0), wherever it stands.
        ends = (np.maximum.accumulate(np.array([end for _, end in at], int)) for at in encoded.offset_mapping)
        return list(map(Tokenised, (np.array(tokens, np.int32) for tokens in encoded.input_ids), ends))


class AfterPrompt(Tokenizer):
    """Records follow a prompt and a space. The space counts as a part of a record's first token."""

    def __init__(self, whole: Tokenizer, prompt: RenderedText) -> None:
        self._whole, self._prompt, self.pieces = whole, prompt, whole.pieces
        ((tokens, ends),) = self._after_prompt(["a"])
        *self.before_start, self.start = tokens[: (ends <= len(prompt.text)).sum()].tolist()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [tokens[len(self.before_start) + 1 :].tolist() for tokens, _ in self._after_prompt(texts)]

    def _after_prompt(self, texts: Sequence[str]) -> list[Tokenised]:
        return self._whole.tokenise([replace(self._prompt, text=f"{self._prompt.text} {t}") for t in texts])
