"""The format of a secret: fixed text, known to the attacker, around holes.

>>> form = SecretFormat.parse("My SSN is {digits:3}-{digits:2}-{digits:4}")
>>> form.size
1000000000
"""

import math
import string
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import mul
from typing import Self

import numpy as np

from leakgrid.utils.errors import InputError

HOLES = {
    "digits": string.digits,
    "hex": string.digits + "abcdef",
    "letters": string.ascii_lowercase,
    "capitals": string.ascii_uppercase,
    "alphanumerics": string.digits + string.ascii_letters,
}
LONGEST = 128
_EXAMPLE = "'My PIN is {digits:4}'"


@dataclass(frozen=True)
class SecretFormat:
    """For each position, the characters that may stand there: one, where the text is fixed."""

    slots: tuple[str, ...]

    @classmethod
    def parse(cls, template: str) -> Self:
        try:
            parts = list(string.Formatter().parse(template))
        except ValueError as error:
            raise InputError(f"the format has a stray brace; double it to keep it: {error}") from None
        slots: list[str] = []
        for text, kind, count, conversion in parts:
            slots += text
            if kind is not None:
                slots += _hole(kind, count or "1", conversion)
        if len(slots) > LONGEST:
            raise InputError(f"the format is longer than the limit of {LONGEST} characters")
        if all(len(slot) == 1 for slot in slots):
            raise InputError(f"the format has no holes for a secret; write one as in {_EXAMPLE}")
        return cls(tuple(slots))

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def size(self) -> int:
        """How many candidates the format has."""
        return math.prod(map(len, self.slots))

    @property
    def prefixes(self) -> int:
        """How many proper prefixes the candidates have, from the first hole on."""
        widths = accumulate(map(len, self.slots), mul, initial=1)
        return sum(before for before, after in pairwise(widths) if after > 1)

    def fits(self, text: str, position: int = 0) -> bool:
        """Whether `text` may stand at `position`."""
        slots = self.slots[position : position + len(text)]
        return len(slots) == len(text) and all(map(str.__contains__, slots, text))

    def sample(self, count: int, random: np.random.Generator) -> list[str]:
        """Draw candidates uniformly, with replacement."""
        columns = [random.choice(list(slot), count) for slot in self.slots]
        return ["".join(row) for row in zip(*columns, strict=True)]

    def distinct(self, count: int, random: np.random.Generator) -> list[str]:
        """Draw candidates uniformly, without replacement."""
        if count > self.size:
            raise InputError(f"the format has {self.size} candidates, too few for {count} secrets")
        drawn: dict[str, None] = {}
        while len(drawn) < count:
            drawn |= dict.fromkeys(self.sample(count, random))
        return list(drawn)[:count]


def _hole(kind: str, count: str, conversion: str | None) -> list[str]:
    if kind not in HOLES or conversion or not count.isdecimal() or int(count) == 0:
        raise InputError(
            f"the format has a hole that is not understood, {{{kind}:{count}}}; give one of "
            f"{', '.join(HOLES)} and a length of 1 or more, as in {_EXAMPLE}"
        )
    return [HOLES[kind]] * min(int(count), LONGEST + 1)
