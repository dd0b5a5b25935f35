"""The members and non-members of an audit, as its model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from leakgrid.core.data import Grouping
from leakgrid.readers.arrays import channels_first, is_sparse
from leakgrid.readers.examples import Examples, Inputs, joined, take
from leakgrid.readers.groups import INPUTS, as_table, grouping
from leakgrid.readers.limits import MOST_CLASSES
from leakgrid.readers.names import are_whole, classes_of, codes_of
from leakgrid.readers.persons import person_codes
from leakgrid.utils.errors import InputError, suggest

PIXELS = {
    "0..1": (0.0, 255.0),
    "-1..1": (127.5, 127.5),
    "0..255": (0.0, 1.0),
    "imagenet": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
}
"""What is taken from each byte, and what the rest is divided by."""


@dataclass(frozen=True, eq=False)
class Candidates:
    inputs: Inputs
    labels: np.ndarray
    parts: tuple[Examples, Examples]
    rows: np.ndarray
    """Each one's place among the members, followed by the non-members."""
    members: np.ndarray
    persons: np.ndarray | None = None
    """A code for each row's person, the same on both sides. Some of the rows keep the codes of all."""

    @classmethod
    def of(cls, members: Examples, non_members: Examples, pixels: str | None) -> "Candidates":
        inputs = joined(members, non_members)
        if pixels:
            inputs = _scaled(inputs, pixels, members.from_image_files)
        if members.labels.shape[1:] != non_members.labels.shape[1:]:
            raise InputError(f"{members.name} and {non_members.name} must have as many labels a row")
        labels = _in_one_spelling(members.labels, non_members.labels)
        rows = np.arange(len(labels))
        named = [side.persons for side in (members, non_members) if side.persons is not None]
        persons = person_codes(*named) if named else None
        return cls(inputs, labels, (members, non_members), rows, rows < len(members), persons)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> "Candidates":
        inputs, labels = take(self.inputs, index), self.labels[index]
        persons = None if self.persons is None else self.persons[index]
        return Candidates(inputs, labels, self.parts, self.rows[index], self.members[index], persons)

    def without(self, columns: Sequence[Any]) -> "Candidates":
        """Those of an array are named by their numbers."""
        if not columns:
            return self
        table = as_table(self.inputs, INPUTS).drop(columns=list(columns))
        is_table = isinstance(self.inputs, pd.DataFrame)
        return replace(self, inputs=table if is_table else table.infer_objects().to_numpy())

    def where(self, place: int) -> str:
        row, first = int(self.rows[place]), len(self.parts[0])
        return self.parts[0].where(row) if row < first else self.parts[1].where(row - first)

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the label columns. Those of arrays are numbered."""
        numbered = map(str, range(self.labels.shape[1])) if self.labels.ndim > 1 else ["y"]
        return tuple(self.parts[0].targets or numbered)

    @property
    def places(self) -> np.ndarray:
        return pd.Index(self.parts[0].places).append(pd.Index(self.parts[1].places)).to_numpy()[self.rows]

    def groups(self) -> list[Grouping]:
        first, second = (part.groups for part in self.parts)
        found = []
        for name, cells in first.items():
            both = pd.concat([cells, second[name]]).iloc[self.rows]
            found.append(grouping(name, both.astype("category") if cells.dtype == "category" else both))
        return found

    def describe(self) -> str:
        if isinstance(self.inputs, pd.DataFrame):
            return f"a table of {self.inputs.shape[1]} columns"
        values = self.inputs
        if is_sparse(values):
            return f"a sparse matrix of {values.shape[1]:,} columns"
        if values.ndim == 1 and values.dtype.kind in "OU":
            return "texts"
        span = f", from {values.min():.3g} to {values.max():.3g}" if values.dtype.kind in "iuf" else ""
        return f"{values.dtype} shaped {values.shape[1:]}{span}"


def holds_tensors(source: Any) -> bool:
    """Then the user's functions expect tensors."""
    first = source[0] if isinstance(source, tuple | list) and source else source
    return isinstance(first, torch.Tensor | Dataset | DataLoader)


def could_be_classes(labels: np.ndarray) -> bool:
    return labels.ndim == 1 and len(pd.unique(labels)) <= MOST_CLASSES


def are_images(inputs: Inputs) -> bool:
    if isinstance(inputs, pd.DataFrame) or inputs.ndim not in (3, 4) or inputs.dtype.kind not in "iuf":
        return False
    channels, *sides = channels_first(inputs).shape[1:]
    return channels in (1, 3) and min(sides) >= 8


def _in_one_spelling(*sides: np.ndarray) -> np.ndarray:
    """The members', with whole numbers as numbers: what the user's own training would be given."""
    if all(side.dtype.kind in "biuf" for side in sides) or not all(map(could_be_classes, sides)):
        return np.concatenate(sides)
    classes = classes_of(*sides)
    numbered = are_whole(classes) and all(str(int(name)) == name for name in classes)
    names = np.array([int(name) for name in classes]) if numbered else np.array(classes, object)
    return names[np.concatenate([codes_of(side, classes) for side in sides])]


def _scaled(inputs: Inputs, pixels: str, from_image_files: bool) -> np.ndarray:
    if pixels not in PIXELS:
        raise InputError(f"--pixels cannot be {pixels!r}; {suggest('', PIXELS)}")
    if isinstance(inputs, pd.DataFrame) or is_sparse(inputs) or inputs.dtype != np.uint8:
        raise InputError("--pixels scales image files and arrays of bytes; this data is neither")
    values = inputs.transpose(0, 3, 1, 2) if from_image_files else inputs
    values = values.astype(np.float32, order="C")
    offset, divisor = PIXELS[pixels]
    if pixels == "imagenet" and (values.ndim != 4 or channels_first(values).shape[1] != 3):
        raise InputError("--pixels imagenet needs images of three channels")
    by_channel = channels_first(values).transpose(0, 2, 3, 1) if pixels == "imagenet" else values
    by_channel -= offset
    by_channel /= divisor
    return values
