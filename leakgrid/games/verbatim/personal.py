"""Find personal data in a text by its shape, and mask it."""

import re
from collections.abc import Iterator, Sequence

from leakgrid.language.texts import RenderedText, Span

CARD, TELEPHONE = "card number", "telephone number"
SHAPES = {
    "mail address": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}",
    CARD: r"(?<![\w.])\d(?:[ -]?\d){12,18}(?!\w)",
    TELEPHONE: r"(?<![\w.+-])(?:\+\d{7,15}|(?:\+\d{1,3}[ .-]?)?(?:\(\d{1,5}\) ?|\d{1,5}[ .-])"
    r"\d{2,8}(?:[ .-]\d{2,6}){0,3}|0\d{9,10})(?!\w)",
}
NO_TELEPHONE = r"\d{4}[.-]\d\d[.-]\d\d( \d\d)?|\d\d?[.-]\d\d[.-]\d{4}|\d+\.\d+|[12]\d{3}([ -][12]\d{3})+"
"""Dates, decimals and spans of years."""


def personal_data(text: RenderedText, patterns: Sequence[str]) -> Iterator[tuple[str, Span]]:
    """In the scored parts. Where two kinds claim the same characters, the user's patterns come first."""
    shapes = {f"pattern {number}": pattern for number, pattern in enumerate(patterns, 1)} | SHAPES
    for start, end in text.spans:
        taken = bytearray(end - start)
        for kind, shape in shapes.items():
            for match in re.finditer(shape, text.text[start:end]):
                if match[0] and not any(taken[slice(*match.span())]) and _is_one(kind, match[0]):
                    taken[slice(*match.span())] = b"\1" * len(match[0])
                    yield kind, (start + match.start(), start + match.end())


def masked(item: str) -> str:
    """
    >>> masked("ann.lee@example.org"), masked("+1 555-0100")
    ('a**.***@*******.***', '+1 ***-****')
    """
    first = re.search(r"\w", item) if len(item) > 8 else None
    shown = first.end() if first else 0
    return item[:shown] + re.sub(r"[^ @.()+-]", "*", item[shown:])


def _is_one(kind: str, item: str) -> bool:
    digits = [int(digit) for digit in re.findall(r"\d", item)]
    if kind == CARD:  # Luhn's check.
        return (sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])) % 10 == 0
    return kind != TELEPHONE or (7 <= len(digits) <= 15 and not re.fullmatch(NO_TELEPHONE, item))
