"""The pieces of a report. Sections are made of these, and never of markup, so users' text stays text."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tone = Literal["plain", "control", "good", "bad", "unsure"]


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Picture:
    title: str
    note: str
    png: bytes

    @classmethod
    def of(cls, title: str, note: str, figure: "Figure") -> "Picture":
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight", metadata={"Software": None})
        return cls(title, note, buffer.getvalue())


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: Sequence[Table | Picture] = field(default_factory=list)
