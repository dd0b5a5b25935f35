"""From a user's texts to what a model reads: the chat template, the scored spans and the tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgrid.core.errors import InputError
from leakgrid.core.reading import Tokenised
from leakgrid.core.texts import ASSISTANT, Passage, Span, Text

MARK = "\N{OBJECT REPLACEMENT CHARACTER}"
"""Stands for a message, to find where a template puts it."""


@dataclass(frozen=True)
class Speller:
    tokenizer: Any
    """None for a server that comes without a base model."""
    score_prompts: bool

    def spell(self, text: Text) -> Passage:
        whole = self._chat(text.messages) if text.messages else text.prompt + text.body
        spans: Sequence[Span] = [(0 if self.score_prompts else len(text.prompt), len(whole))]
        if text.messages and not self.score_prompts:
            spans = self._answers(text, whole)
        return Passage(whole, spans, templated=bool(text.messages))

    def tokenise(self, passages: Sequence[Passage]) -> list[Tokenised]:
        encoded = self.tokenizer(
            [passage.text for passage in passages],
            add_special_tokens=not passages[0].templated,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
        if "offset_mapping" not in encoded:
            raise InputError(f"{self.tokenizer.name_or_path} needs a fast tokenizer, with a tokenizer.json")
        return [
            # A special token that the tokenizer adds has the offsets (0, 0), wherever it stands.
            Tokenised(
                np.array(tokens, np.int32), np.maximum.accumulate(np.array([end for _, end in at], int))
            )
            for tokens, at in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        ]

    def _answers(self, text: Text, whole: str) -> list[Span]:
        spans = []
        for place, (role, _) in enumerate(text.messages):
            if role == ASSISTANT and place >= text.answers_from:
                marked = self._chat([*text.messages[:place], (role, MARK * 3), *text.messages[place + 1 :]])
                before, found, after = marked.partition(MARK * 3)
                if found and len(before) < len(whole) - len(after):
                    spans.append((len(before), len(whole) - len(after)))
        return spans

    def _chat(self, messages: Sequence[tuple[str, str]]) -> str:
        if self.tokenizer is None:
            raise InputError("chat messages need the model's template; give --base, whose tokenizer has it")
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no chat template; give the texts as training spelt them"
            )
        chat = [{"role": role, "content": content} for role, content in messages]
        try:
            return self.tokenizer.apply_chat_template(chat, tokenize=False)
        except Exception as error:  # A template raises what it likes.
            raise InputError(f"the model's chat template refuses the messages: {error}") from None
