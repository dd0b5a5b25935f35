"""Discoverable extraction (Carlini et al., 2023), and its chance under sampling (Hayes et al., 2025)."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from leakgrid.games.verbatim.attack import VerbatimAttack


class Verbatim(VerbatimAttack):
    """Give the model the start of a text, and see whether it goes on word for word."""

    name = "verbatim"
    clears: ClassVar[tuple[str, ...]] = ("extracted",)

    prefix: int = Field(50, ge=1, description="Tokens that are given; at most half of a short text.")
    suffix: int = Field(50, ge=1, description="Tokens that must follow; all the rest of a short text.")

    def stretches(self, runs: Sequence[range], prompted: bool) -> list[range]:
        rests = [run if prompted else run[min(self.prefix - 1, len(run) // 2) :] for run in runs]
        blocks = [rest[at : at + self.suffix] for rest in rests for at in range(0, len(rest), self.suffix)]
        return [block for block in blocks if len(block) == self.suffix] or [max(blocks, key=len)]
