"""Rows of data, and the three disjoint splits of a data set."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.notice import Notice
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.subsets import random_half

if TYPE_CHECKING:
    import pandas as pd

IGNORED = -100
"""The label of padding, which no loss or accuracy counts."""
VALUES_AT_ONCE = 2**24

DataKind = Literal["images", "table", "text", "documents"]
CLASSIFIED: tuple[DataKind, ...] = ("images", "table", "documents")
Task = Literal["classification", "regression", "multi-label"]


def task_of(labels: Tensor) -> Task:
    if labels.is_floating_point():
        return "regression"
    return "multi-label" if labels.dtype == torch.bool else "classification"


@dataclass(frozen=True, eq=False)
class Rows:
    """Inputs and labels; one row is one protected record.

    Images are (rows, channels, height, width) in [-1, 1], and tables (rows, features), with one label a row.
    Documents are (rows, tokens), with one label too. Text has that shape, and so have its labels, the next
    tokens. A regressor's labels are floats shaped (rows, outputs), and those of a multi-label classifier are
    booleans shaped (rows, labels).

    Attributes:
        inputs: What the model is given, with the rows first.
        labels: What it should answer, with the rows first.
    """

    inputs: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(self.inputs[index], self.labels[index])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(torch.cat([self.inputs, other.inputs]), torch.cat([self.labels, other.labels]))

    def to(self, device: torch.device) -> "Rows":
        return Rows(self.inputs.to(device), self.labels.to(device))

    def relabelled(self, labels: Tensor) -> "Rows":
        return Rows(self.inputs, labels)

    def batches(self) -> Iterator["Rows"]:
        """In order, and small enough that their inputs take little memory."""
        size = max(1, VALUES_AT_ONCE // max(1, self[:1].inputs.numel()))
        return (self[first : first + size] for first in range(0, max(1, len(self)), size))


class Pixels(Protocol):
    """Bytes shaped (rows, channels, height, width): a tensor, or files that `to` reads."""

    def __getitem__(self, index: Tensor | slice, /) -> Self: ...

    def to(self, device: torch.device, /) -> Tensor: ...


class Pictures(Rows):
    """Images that stay bytes until their `inputs` are read. So take a batch first, and then its inputs."""

    pixels: Pixels

    def __init__(self, pixels: Pixels, labels: Tensor) -> None:
        vars(self).update(pixels=pixels, labels=labels)

    @property
    def inputs(self) -> Tensor:  # type: ignore[override]
        return self.pixels.to(self.labels.device).float().div_(127.5).sub_(1)

    def __getitem__(self, index: Tensor | slice) -> "Pictures":
        return Pictures(self.pixels[index], self.labels[index])

    def to(self, device: torch.device) -> "Pictures":
        return Pictures(self.pixels.to(device), self.labels.to(device))

    def relabelled(self, labels: Tensor) -> "Pictures":
        return Pictures(self.pixels, labels)


@dataclass(frozen=True, eq=False)
class Split:
    """Candidates for a membership attack, and which of them trained the model."""

    rows: Rows
    members: Tensor
    persons: Tensor | None
    numbers: Tensor
    """Each one's place among all the candidates."""

    def __getitem__(self, index: Tensor | slice) -> "Split":
        persons = None if self.persons is None else self.persons[index]
        return Split(self.rows[index], self.members[index], persons, self.numbers[index])


@dataclass(frozen=True, eq=False)
class Table:
    """The candidates, column by column."""

    inputs: "pd.DataFrame | np.ndarray"
    """As `Model.on_own_rows` takes them."""
    cells: "pd.DataFrame | None" = None
    """As the user wrote them, if the inputs are an encoding."""
    sources: Sequence[object] = ()
    """For each column of such inputs, the column of the cells that it encodes."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """The candidates, parted by one of the user's columns."""

    column: str
    values: tuple[str, ...]
    codes: np.ndarray
    """Each row's place in `values`."""


@dataclass(frozen=True, eq=False)
class Data:
    """A data set, as three disjoint splits.

    Attributes:
        kind: "images", "table", "text" to be continued, or "documents" to be classified.
        private: The rows that the target is trained on, and that attacks are after.
        evaluation: Rows that it is not trained on, which measure its utility.
        public: Rows that defenses and attacks may use freely.
        classes: The name of each class, label or output, or for text the spelling of each token.
        own_file: It is a user's file, which an epsilon is to cover.
        caveat: What of it no epsilon covers. It is shown beside every guarantee.
        published: All of it is a public benchmark, so the noise of a guarantee may be seeded.
        withheld: The user named no public rows. `public` then holds private ones, which only attacks may use.
        auxiliary_images: Public pictures, with no labels, of people or classes that are in no private or
            evaluation row.
        pinned: The last so many private rows are in every model, also where a game trains on half of the
            rows.
        persons: If the user names a column of people: for each private row, a number that stands for its
            person alone. It is a hash of the person's name, so it does not depend on the other rows.
        evaluation_persons: The same for the evaluation rows.
        hashes: For a user's file: a hash of each private row as it stands there, however it is encoded.
        places: For a user's file: each private row's number or file name there.
        groups: The columns by which the user wants figures for each group of rows.
        cells: For a user's table: its private rows and then its evaluation rows, before they were encoded.
        sources: For each input of such a table, the column that it encodes.
    """

    kind: DataKind
    private: Rows
    evaluation: Rows
    public: Rows
    classes: tuple[str, ...]
    _: KW_ONLY
    own_file: bool = False
    caveat: Notice | str | None = None
    published: bool = False
    withheld: bool = False
    auxiliary_images: Tensor | None = None
    pinned: int = 0
    persons: Tensor | None = None
    evaluation_persons: Tensor | None = None
    hashes: Tensor | None = None
    places: Sequence[object] | np.ndarray = ()
    groups: Sequence[Grouping] = ()
    cells: "pd.DataFrame | None" = None
    sources: Sequence[object] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self.private[:1].inputs.shape[1:])

    @property
    def task(self) -> Task:
        return task_of(self.private.labels)

    @property
    def declared_public(self) -> Rows:
        """The public rows that a defense may train on."""
        return self.public[:0] if self.withheld else self.public

    @property
    def typical(self) -> Rows:
        """Rows that show what each class looks like."""
        return self.evaluation

    @property
    def candidate_rows(self) -> Rows:
        return self.private

    def split(self, seed: int) -> Split:
        """A random half of the private rows are members."""
        count = len(self.private)
        if self.own_file:  # Or the epsilon would not hold: no row may decide another's side.
            rows = self.private.inputs if self.hashes is None else self.hashes
            half = row_hashes(rows, seed, "half") % 2 == 1
        else:
            half = random_half(count, seed)
        numbers = torch.arange(count)
        return Split(self.private, half | (numbers >= count - self.pinned), self.persons, numbers)

    def place_of(self, candidate: int) -> str:
        """Where the user finds it."""
        return str(self.places[candidate] if len(self.places) else candidate)

    @property
    def tokens(self) -> Tensor:
        """What may stand for the candidates' inputs where nobody reads them, and is quicker to ask about."""
        return self.candidate_rows.inputs

    @property
    def features(self) -> Tensor:
        """The candidates as flat numbers that say what kind of row each is."""
        return self.candidate_rows.inputs.flatten(1)

    @property
    def table(self) -> Table | None:
        """None if the candidates' inputs are not known."""
        inputs = self.features.numpy()
        return Table(inputs, None if self.cells is None else self.cells[: len(inputs)], self.sources)

    @property
    def holds_numbers(self) -> bool:
        """The inputs are the rows' own values, so an attack can alter them."""
        return self.kind != "documents"

    @cached_property
    def spread(self) -> Tensor:
        """How much each value of a row varies: 1 for a pixel, and a deviation for a table's column."""
        if self.kind != "table":
            return torch.ones(self.shape)
        deviations = self.evaluation.inputs.double().nan_to_num(0, 0, 0).std(0, correction=0)
        return deviations.where(deviations > 0, 1.0)

    @cached_property
    def digest(self) -> str:
        about = self.kind, self.classes, self.own_file, self.caveat, self.published, self.withheld
        digest = hashlib.sha256(repr((*about, self.sources)).encode())
        splits = self.private, self.evaluation, self.public
        digest.update(repr([len(rows) for rows in splits]).encode())
        parts = (part for rows in splits for each in rows.batches() for part in (each.inputs, each.labels))
        for tensor in chain(parts, [self.auxiliary_images, self.persons, self.hashes]):
            if tensor is not None:
                digest.update(repr((tuple(tensor.shape), tensor.dtype)).encode())
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class FinishedData(Data):
    """The rows of a model that is trained already: `private` are its members, `evaluation` the others.

    Its `persons` and `places` are those of the candidates.
    """

    candidates: Rows
    """Both together, in the user's order."""
    members: Tensor
    where: Callable[[int], str]
    """Where the user finds a candidate."""

    @property
    def typical(self) -> Rows:
        return self.candidates

    @property
    def candidate_rows(self) -> Rows:
        return self.candidates

    def split(self, seed: int) -> Split:
        return Split(self.candidates, self.members, self.persons, torch.arange(len(self.members)))

    def place_of(self, candidate: int) -> str:
        return self.where(candidate)
