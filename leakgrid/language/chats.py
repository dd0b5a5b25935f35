"""From a user's texts to what a model reads: the chat template, and the spans that are scored."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from leakgrid.language.texts import ASSISTANT, RenderedText, Span, Text, leaves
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


def render(text: Text, tokenizer: Any) -> RenderedText:
    """`tokenizer` is one of Hugging Face, or None where there is none."""
    if not text.messages:
        whole, asked = text.prompt + text.body, len(text.prompt)
        return RenderedText(whole, [(asked, len(whole))], prompts=[(0, asked)] if asked else ())
    whole, answers, prompts = _chat(tokenizer, text), list[Span](), list[Span]()
    for place, message in enumerate(text.messages):
        pieces = leaves(message)
        if spans := [span for piece in pieces if (span := _span(tokenizer, text, whole, place, *piece))]:
            part = answers if message["role"] in ANSWERING and place >= text.answers_from else prompts
            part.append((min(start for start, _ in spans), max(end for _, end in spans)))
    return RenderedText(whole, answers or [(0, len(whole))], True, prompts)


def _span(
    tokenizer: Any, text: Text, whole: str, place: int, path: tuple[Any, ...], value: Any
) -> Span | None:
    """Where the template puts one string or number of a message. It must not lose any text."""
    plain = re.sub(MARKUP, " ", str(value))
    if re.fullmatch(BOOKKEEPING, ".".join(map(str, path))) or not str(value).strip():
        return None
    try:
        marked = _chat(tokenizer, replace(text, messages=_marked(text.messages, (place, *path))))
        start = len(commonprefix([whole, marked]))  # noqa: RUF071  (These are no paths.)
        end = len(whole) - len(commonprefix([whole[start:][::-1], marked[start:][::-1]]))  # noqa: RUF071
    except InputError:  # The template parses the piece, or tests it.
        start, end = 0, len(whole)
    found = whole[max(0, start - MARGIN) : end + MARGIN].casefold() if start < end else ""
    words = re.findall(r"\w+", plain)
    if all(word.casefold() in found or json.dumps(word)[1:-1].casefold() in found for word in words):
        return (start, end) if start < end else None
    if re.search(TEXT_KEYS, str(path[0])) or re.search(r"[^\W\d] +[^\W\d]", plain):
        raise InputError(
            f"the chat template leaves out text of `{path[0]}` in message {place + 1}, so it cannot be "
            "scored; remove it if training left it out too, or give the texts as training spelt them"
        )
    return None


def _chat(tokenizer: Any, text: Text) -> str:
    if tokenizer is None:
        raise InputError("chat messages need the model's template; give --base, whose tokenizer has it")
    if not tokenizer.chat_template:
        name = tokenizer.name_or_path
        raise InputError(f"{name} has no chat template; give the texts as training spelt them")
    try:
        return tokenizer.apply_chat_template(list(text.messages), tokenize=False, **text.for_template)
    except Exception as error:  # A template raises what it likes.
        raise InputError(f"the model's chat template refuses the messages: {error}") from None


def _marked(tree: Any, path: Sequence[Any]) -> Any:
    if not path:
        return MARK
    branch = _marked(tree[path[0]], path[1:])
    if isinstance(tree, Mapping):
        return {**tree, path[0]: branch}
    return [*tree[: path[0]], branch, *tree[path[0] + 1 :]]
