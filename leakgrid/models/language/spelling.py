"""From a user's texts to what a model reads: the chat template, the scored spans and the tokens."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any

import numpy as np

from leakgrid.core.reading import Tokenised
from leakgrid.core.texts import ASSISTANT, Passage, Span, Text, leaves
from leakgrid.utils.errors import InputError

MARK = "\N{OBJECT REPLACEMENT CHARACTER}" * 3
"""Stands for a piece of a message, to find where a template puts it."""
BOOKKEEPING = r"(role|name|tool_call_id)|(tool_calls\.\d+\.)?(id|type|index)"
TEXT_KEYS = r"content|tool_call|function_call|reasoning|think|thought|refusal"
"""Any other key holds text if it holds several words."""
MARKUP = r"<[^<>\s]*>|/(no_)?think\b"
"""Templates may take it out of a message."""
ANSWERING = (ASSISTANT, "model", "function_call")
MARGIN = 16
"""Characters of a piece that may stand outside its span, because the template writes the like there."""


@dataclass(frozen=True)
class Speller:
    tokenizer: Any
    """None for a server that comes without a base model."""

    def spell(self, text: Text) -> Passage:
        if not text.messages:
            whole, asked = text.prompt + text.body, len(text.prompt)
            return Passage(whole, [(asked, len(whole))], prompts=[(0, asked)] if asked else ())
        whole, answers, prompts = self._chat(text), list[Span](), list[Span]()
        for place, message in enumerate(text.messages):
            pieces = leaves(message)
            if spans := [span for piece in pieces if (span := self._span(text, whole, place, *piece))]:
                part = answers if message["role"] in ANSWERING and place >= text.answers_from else prompts
                part.append((min(start for start, _ in spans), max(end for _, end in spans)))
        return Passage(whole, answers or [(0, len(whole))], True, prompts)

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

    def _span(self, text: Text, whole: str, place: int, path: tuple[Any, ...], value: Any) -> Span | None:
        """Where the template puts one string or number of a message. It must not lose any text."""
        said = re.sub(MARKUP, " ", str(value))
        if re.fullmatch(BOOKKEEPING, ".".join(map(str, path))) or not str(value).strip():
            return None
        try:
            marked = self._chat(replace(text, messages=_marked(text.messages, (place, *path))))
            start = len(commonprefix([whole, marked]))  # noqa: RUF071  (These are no paths.)
            end = len(whole) - len(commonprefix([whole[start:][::-1], marked[start:][::-1]]))  # noqa: RUF071
        except InputError:  # The template parses the piece, or tests it.
            start, end = 0, len(whole)
        found = whole[max(0, start - MARGIN) : end + MARGIN].casefold() if start < end else ""
        words = re.findall(r"\w+", said)
        if all(word.casefold() in found or json.dumps(word)[1:-1].casefold() in found for word in words):
            return (start, end) if start < end else None
        if re.search(TEXT_KEYS, str(path[0])) or re.search(r"[^\W\d] +[^\W\d]", said):
            raise InputError(
                f"the chat template leaves out text of `{path[0]}` in message {place + 1}, so it cannot be "
                "scored; remove it if training left it out too, or give the texts as training spelt them"
            )
        return None

    def _chat(self, text: Text) -> str:
        if self.tokenizer is None:
            raise InputError("chat messages need the model's template; give --base, whose tokenizer has it")
        if not self.tokenizer.chat_template:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no chat template; give the texts as training spelt them"
            )
        try:
            return self.tokenizer.apply_chat_template(
                list(text.messages), tokenize=False, **text.for_template
            )
        except Exception as error:  # A template raises what it likes.
            raise InputError(f"the model's chat template refuses the messages: {error}") from None


def _marked(tree: Any, path: Sequence[Any]) -> Any:
    if not path:
        return MARK
    branch = _marked(tree[path[0]], path[1:])
    if isinstance(tree, Mapping):
        return {**tree, path[0]: branch}
    return [*tree[: path[0]], branch, *tree[path[0] + 1 :]]
