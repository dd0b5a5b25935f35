"""The pieces of a report. Sections are made of these, and never of markup, so users' text stays text."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

from leakgrid.core.metric import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["plain", "control", "good", "bad", "unsure"]


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    tone: Tone = "plain"
    tones: Sequence[Tone] = ()
    """Of each cell, where they differ."""


@dataclass(frozen=True)
class Block:
    title: str
    note: str
    private: bool = field(default=True, kw_only=True)

    def shareable(self) -> Self:
        """Vouch that it holds only fixed words, the names of cells, and figures over many rows.

        A shared report leaves out every other block, so that forgetting this leaks nothing.
        """
        return replace(self, private=False)


@dataclass(frozen=True)
class Table(Block):
    header: Sequence[str]
    rows: Sequence[Row]
    prose: bool = False
    """Its cells are sentences, so a phone shows each row as a card. A cell's first line stands out."""
    figures: Sequence[Metric] = ()
    """Figures to explain beside it, other than the games' metrics that its header names."""


@dataclass(frozen=True)
class Picture(Block):
    png: bytes

    @classmethod
    def of(cls, title: str, note: str, figure: "Figure") -> "Picture":
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight", metadata={"Software": None})
        return cls(title, note, buffer.getvalue())


@dataclass(frozen=True)
class Listing(Block):
    """Text to copy exactly, such as a command."""

    text: str


@dataclass(frozen=True)
class Section:
    """A shared report keeps the title and the introduction, so they must say nothing of the data."""

    title: str
    introduction: str
    blocks: Sequence[Block] = field(default_factory=list)
    tone: Tone = "plain"

    @classmethod
    def of(cls, title: str, introduction: str, *blocks: Block | None, tone: Tone = "plain") -> "Section":
        """Without the blocks that are missing, and the tables that have no rows."""
        kept = [block for block in blocks if block and (not isinstance(block, Table) or block.rows)]
        return cls(title, introduction, kept, tone)
