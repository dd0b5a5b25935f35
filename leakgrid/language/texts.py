"""A user's texts: as they stand in a file, and as a language model reads them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Form = Literal["text", "prompt and completion", "messages"]
Part = Literal["answers", "prompts", "whole texts"]
Span = tuple[int, int]
"""From a character up to, but without, another."""
ASSISTANT = "assistant"
WORDS = r"\s*\S{1,16}|\s+"
"""What stands in for tokens where no tokenizer is at hand."""


@dataclass(frozen=True, slots=True)
class Text:
    """A plain text, a prompt and its completion, or a chat."""

    body: str = ""
    prompt: str = ""
    messages: tuple[Mapping[str, Any], ...] = ()
    """Each has a `role`, and whatever else the user gave it, such as `content` and `tool_calls`."""
    answers_from: int = 0
    """The messages before this one belong to the prompt, whoever wrote them."""
    for_template: Mapping[str, Any] = field(default_factory=dict)
    """What else the chat template takes, such as `tools`."""

    @property
    def words(self) -> str:
        contents = (str(value) for path, value in leaves(self.messages) if path[1] != "role")
        return "\n".join(contents) or self.prompt + self.body


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each string and number in nested lists and mappings, after the keys that lead to it.

    >>> list(leaves({"a": [1, None], "b": "c"}))
    [(('a', 0), 1), (('b',), 'c')]
    """
    if isinstance(tree, Mapping | list | tuple):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(branch, (*path, key))
    elif tree is not None and not isinstance(tree, bool):
        yield path, tree


@dataclass(frozen=True, slots=True)
class RenderedText:
    """The characters that a model reads, and the parts of them that are scored."""

    text: str
    spans: Sequence[Span]
    """Its answers, or all of it if it has none."""
    templated: bool = False
    """A chat template has put the special tokens in already."""
    prompts: Sequence[Span] = ()
    tokens: Sequence[int] = ()
    """Those of a record that was cut from a longer text. On its own, it might fall into others."""

    @classmethod
    def whole(cls, text: str, tokens: Sequence[int] = ()) -> "RenderedText":
        return cls(text, ((0, len(text)),), tokens=tokens)

    @property
    def scored(self) -> str:
        return "\n".join(self.text[start:end] for start, end in self.spans)

    def on(self, part: Part) -> "RenderedText":
        """With that part as the one that is scored."""
        spans = {"answers": self.spans, "prompts": self.prompts, "whole texts": ((0, len(self.text)),)}
        return replace(self, spans=spans[part])

    def until(self, end: int) -> "RenderedText":
        """Its start, for a model to go on from."""
        return RenderedText(self.text[:end], (), self.templated)
