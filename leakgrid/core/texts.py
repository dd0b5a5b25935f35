"""A user's texts: as they stand in a file, and as a language model reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Form = Literal["text", "prompt and completion", "messages"]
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
    messages: tuple[tuple[str, str], ...] = ()
    """Each is a role and its content."""
    answers_from: int = 0
    """The messages before this one belong to the prompt, whoever wrote them."""

    @property
    def words(self) -> str:
        return "\n".join(content for _, content in self.messages) or self.prompt + self.body


@dataclass(frozen=True, slots=True)
class Passage:
    """The characters that a model reads, and the parts of them that its training scored."""

    text: str
    spans: Sequence[Span]
    templated: bool = False
    """A chat template has put the special tokens in already."""

    @classmethod
    def whole(cls, text: str) -> "Passage":
        return cls(text, ((0, len(text)),))

    @property
    def scored(self) -> str:
        return "\n".join(self.text[start:end] for start, end in self.spans)
