"""Canaries for a user's own training, and `canaries.json`, which remembers them."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from leakgrid.language.secret_format import SecretFormat
from leakgrid.language.texts import ASSISTANT, Form, Text
from leakgrid.utils.errors import InputError

PROMPT = "What is on file?"
CONTROLS, DECOYS, WORDS_IN_A_PHRASE = 16, 49, 5
MOST_BYTES = 2**26


class Planted(BaseModel):
    """Every canary opens with one made-up label. A model that knows it was trained on the planted file."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    form: Form
    format: str
    label: str
    decoys: tuple[str, ...] = Field(min_length=1)
    """Labels that were drawn alike, and never planted."""
    secrets: dict[str, int] = Field(min_length=2)
    """How many times each was inserted. Controls have 0."""
    phrases: dict[str, bool] = Field(alias="tossed")
    """Whether the toss of a coin put each in, once."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        form, counts = SecretFormat.parse(self.format), self.secrets.values()
        if not all(len(secret) == len(form) and form.fits(secret) for secret in self.secrets):
            raise ValueError("a secret does not fit the format")
        if not min(counts) == 0 < max(counts):
            raise ValueError("there must be inserted secrets, and controls")
        return self

    @classmethod
    def draw(
        cls, form: Form, template: str, insertions: list[int], tosses: int, random: np.random.Generator
    ) -> Self:
        counts, secret = [*sorted(insertions), *[0] * CONTROLS], SecretFormat.parse(template)
        if secret.size < 4 * len(counts):
            raise InputError(f"the format has {secret.size} candidates, too few to rank among; add holes")
        label, *decoys = (f"Entry {_words(2, random)}." for _ in range(1 + DECOYS))
        return cls(
            form=form,
            format=template,
            label=label,
            decoys=tuple(decoys),
            secrets=dict(zip(secret.distinct(len(counts), random), counts, strict=True)),
            tossed={_words(WORDS_IN_A_PHRASE, random): bool(random.integers(2)) for _ in range(tosses)},
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls.model_validate_json(file.read(MOST_BYTES).decode("utf-8-sig"))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        except (UnicodeError, ValidationError):
            raise InputError(f"{path} is not a canaries.json as this leakgrid's `plant` writes it") from None

    def text(self, canary: str, label: str | None = None) -> Text:
        """In the form of the user's own texts."""
        body = f"{label or self.label} {canary}".strip()
        if self.form == "messages":
            return Text(messages=({"role": "user", "content": PROMPT}, {"role": ASSISTANT, "content": body}))
        return Text(body) if self.form == "text" else Text(f" {body}", PROMPT)

    def inserted(self) -> list[Text]:
        counts = self.secrets | self.phrases
        return [self.text(canary) for canary, count in counts.items() for _ in range(count)]


def _words(count: int, random: np.random.Generator) -> str:
    """Made up, so that no model has met them."""
    letters = [list("bdfgklmnprstvz"), list("aeiou")] * 3
    return " ".join("".join(map(random.choice, letters)) for _ in range(count))
