"""A given language model's texts as `TextData`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import torch

from leakgrid.core.data import FinishedData, Grouping, Rows
from leakgrid.language.canaries import Planted
from leakgrid.language.texts import RenderedText
from leakgrid.readers.groups import cells_named, grouping
from leakgrid.readers.texts import Texts, read_texts
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class TextData(FinishedData):
    """Its rows hold only the texts' hashes."""

    texts: Sequence[RenderedText] = field(kw_only=True)


@dataclass(frozen=True)
class TextFiles:
    """Members first. There are none if only canaries are audited."""

    sides: Sequence[Texts]
    kept: Sequence[tuple[int, int, int]]
    """Each candidate's file, its place among that file's texts, and its row."""

    @classmethod
    def read(cls, given: Given, canaries: Planted | None) -> Self:
        if canaries and given.members.value is None and given.non_members.value is None:
            return cls([], [])
        sides = zip(given.sides(), ("members", "non-members"), strict=True)
        members, others = files = [read_texts(source, given.options.text, name) for source, name in sides]
        if members.form != others.form:
            raise InputError(
                f"{members.name} holds {members.form} and {others.name} holds {others.form}; give both alike"
            )
        # Canaries are unlike any non-member, and would make the model seem to leak more.
        kept = [
            (side, place, row)
            for side, file in enumerate(files)
            for place, row in enumerate(file.rows)
            if not (canaries and canaries.label in file.texts[place].words)
        ]
        if len({side for side, _, _ in kept}) < 2:
            raise InputError(f"{members.name} or {others.name} holds nothing but canaries")
        return cls(files, kept)

    def where(self, candidate: int) -> str:
        side, _, row = self.kept[candidate]
        return f"{self.sides[side].name}, row {row}"

    def data(self, texts: Sequence[RenderedText], groups: Sequence[str]) -> TextData:
        digests = b"".join(hashlib.blake2b(repr(p).encode(), digest_size=8).digest() for p in texts)
        inputs = torch.from_numpy(np.frombuffer(digests, np.int64).copy())[:, None]
        rows = Rows(inputs, torch.zeros_like(inputs))
        members = torch.tensor([side == 0 for side, _, _ in self.kept], dtype=torch.bool)
        return TextData(
            "text",
            private=rows[members],
            evaluation=rows[~members],
            public=rows[:0],
            classes=("",),
            candidates=rows,
            members=members,
            where=self.where,
            places=[row for _, _, row in self.kept],
            groups=[self._grouping(column) for column in groups],
            texts=texts,
        )

    def _grouping(self, column: str) -> Grouping:
        if not self.sides:
            raise InputError("--group needs --members and --non-members")
        cells = [
            cells_named(pd.DataFrame(list(f.rows.values())), column, f.name).tolist() for f in self.sides
        ]
        found = pd.Series([cells[side][place] for side, place, _ in self.kept])
        numbers = pd.to_numeric(found, errors="coerce")
        return grouping(column, numbers if numbers.count() == found.count() else found)
