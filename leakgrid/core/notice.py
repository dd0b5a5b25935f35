"""Warnings, caveats and reasons. Code reads their kind and fields; only people read their sentence."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

PLAIN = "plain text"
"""The kind of a sentence that came with none, as from a plug-in. Nothing is known of what it means."""
UNLEARNT = "unlearnt"
"""The kind of warning of a model that learnt nothing. It leaks nothing either, whatever a real one would."""

PLACEHOLDER = re.compile(r"\{(\w+)(?::(,|g|\.\d[fg%]))?\}")
"""Less than `str.format` takes, so that a stored wording can neither reach attributes nor fill the memory."""


@dataclass(frozen=True, init=False)
class Notice:
    """It is declared where it is raised, and stored whole.

    Attributes:
        kind: A few fixed words that say what happened.
        wording: The sentence, with a placeholder for each field that it shows. Never a user's text.
        fields: JSON values. Under "options" are the command-line options that would mend it.

    >>> str(Notice("overlap", "{share:.0%} of {name} repeat", share=0.25, name="{share}.csv"))
    '25% of {share}.csv repeat'
    """

    kind: str
    wording: str
    fields: dict[str, Any] = field(hash=False)

    def __init__(self, kind: str, wording: str, /, **fields: Any) -> None:
        if odd := [name for name in fields if f"{{{name}:" in PLACEHOLDER.sub("", wording)]:
            raise ValueError(f"the format of {{{odd[0]}}} must be one such as , or g or .2f or .0%")
        vars(self).update(kind=kind, wording=wording, fields={k: _as_json(v) for k, v in fields.items()})

    @classmethod
    def of(cls, given: "Notice | Mapping[str, Any] | str") -> "Notice":
        """From its stored form, or from a plain sentence."""
        if isinstance(given, Mapping):
            stored = cls(given["kind"], "", **given["fields"])
            vars(stored)["wording"] = given["wording"]  # Unchecked: whatever was stored must open.
            return stored
        return given if isinstance(given, Notice) else cls(PLAIN, "{text}", text=str(given))

    def __str__(self) -> str:
        def filled(found: re.Match) -> str:
            value = self.fields.get(found[1], found[0])
            return format(value, found[2] or "") if isinstance(value, int | float) else str(value)

        return PLACEHOLDER.sub(filled, self.wording)


WITHHELD = Notice("withheld", "the full report says why")
"""Takes the place of every notice in a shared report."""


def joined(notices: Iterable[Notice], separator: str) -> str | None:
    return separator.join(map(str, notices)) or None


def _as_json(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value  # A scalar of NumPy or torch.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
