"""A user's table, arrays or image folder as the data of a grid.

An epsilon is to hold for the user's file, so a row's own inputs decide where it goes, and no private row
decides anything about another. What is left uncovered is said in the data's caveat.
"""

import logging
import zlib
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.component import UserPath
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.errors import InputError
from leakgrid.core.hashing import row_hashes
from leakgrid.core.seeds import derive
from leakgrid.data.labelled import ClassificationSource, image_rows
from leakgrid.readers.arrays import channels_first, read_arrays
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Examples, Inputs, Reading, joined, read_examples
from leakgrid.readers.identifiers import identifiers
from leakgrid.readers.names import (
    as_text,
    classes_of,
    codes_of,
    column_key,
    find,
    label_key,
    quoted,
    refuse_twins,
    unlabelled,
)

HELD_OUT = 6
"""Without a test file, about one row in so many is public, and as many are for evaluation."""

log = logging.getLogger(__name__)


class OwnSource(ClassificationSource):
    path: UserPath = Field(description="The private rows.")
    test: UserPath | None = Field(None, description="The test rows. Unset: about a third of the rows.")
    classes: tuple[str | int, ...] | None = Field(
        None, description="Every label that a row may have. Unset: those found, which no epsilon then hides."
    )

    @abstractmethod
    def reading(self) -> Reading: ...

    @abstractmethod
    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        """All rows as a network takes them. Any constant must come from the public ones."""

    def load(self, data_dir: Path) -> Data:
        parts = [read_examples(path, "", self.reading()) for path in (self.path, self.test) if path]
        parts, persons = self.without_persons(parts)
        classes, labels = self._labels(parts)
        inputs = joined(*parts) if self.test else parts[0].inputs
        hashes = self.hashes(inputs)
        hashes, order = (hashes if persons is None else persons).sort(stable=True)
        if self.test:
            if persons is not None:
                order = order[~self._shared(persons, len(parts[0]))[order]]
            held = order >= len(parts[0])
            public = self.public_among(labels[order[held]])
        else:
            held, public = _hold_out(hashes, labels[order], persons is None)
            public = self.public_among(labels[order[held]]) if self.public_rows else public[held]
        private, test = order[~held], order[held]
        if not self.private_rows:  # That takes the first rows, and files are often sorted by class.
            private = private.sort().values
        if public.all() or not public.any() or len(private) == 0:
            raise InputError(f"{parts[-1].name} has too few different rows to hold some out for testing")
        rows = Rows(self.encode(inputs, test[public].numpy()), labels)
        data = self.splits(rows[private], rows[test], public, classes)
        kept = private[self.kept(labels[private], len(classes))]
        return replace(
            data,
            caveat=("protects one row and not one person, " if persons is not None else "") + self._caveat(),
            persons=None if persons is None else persons[kept],
            places=np.asarray(parts[0].places)[kept.numpy()],
        )

    def without_persons(self, parts: list[Examples]) -> tuple[list[Examples], Tensor | None]:
        """The files without their column of people, and a hash of each row's person."""
        return parts, None

    def _shared(self, persons: Tensor, private: int) -> Tensor:
        """The test rows of people who are trained on. They would pass for rows that the model never saw."""
        shared = torch.isin(persons, persons[:private]) & (torch.arange(len(persons)) >= private)
        if shared[private:].all():
            raise InputError(
                f"everybody in the test file is also in {self.path.name}; "
                "put all rows in one file and leave out `test`, so that whole people are held out"
            )
        if shared.any():
            log.warning(
                "%d test rows are left out, since their people are in %s", shared.sum(), self.path.name
            )
        return shared

    def hashes(self, inputs: Inputs) -> Tensor:
        return row_hashes(np.asarray(inputs), 0, "own rows")

    def _labels(self, parts: list[Examples]) -> tuple[tuple[str, ...], Tensor]:
        for part in parts:
            part.refuse_unless_classes()
        given = [np.array(self.classes, object)] if self.classes else [part.labels for part in parts]
        refuse_twins(classes := classes_of(*given))
        codes = [codes_of(part.labels, classes) for part in parts]
        for part, found in zip(parts, codes, strict=True):
            if found[row := int(found.argmin())] < 0:
                raise InputError(
                    f"{part.where(row)} has the label {quoted([part.labels[row]])}, which is not in classes"
                )
        return classes, torch.from_numpy(np.concatenate(codes))

    def _caveat(self) -> str:
        exposed = ["the test rows" if self.test else "the held-out third of the file"]
        exposed += ["the file's size and format"] + ([] if self.classes else ["which classes occur"])
        # Under these, one row decides whether others are kept or mislabelled.
        settings = {
            "private_rows": self.private_rows,
            "imbalance": self.imbalance > 1,
            "mislabelled": self.mislabelled,
        }
        exposed += [f"the choice of rows by {name}" for name, used in settings.items() if used]
        return f"not covered: {'; '.join(exposed)}"


def _hold_out(hashes: Tensor, labels: Tensor, by_row: bool) -> tuple[Tensor, Tensor]:
    """Which rows are held out, and which of those are public."""
    public, evaluation = (hashes % HELD_OUT == lot for lot in (0, 1))
    # A small class may draw no evaluation row. Its first row is then one, which moves no other private row.
    for label in set(labels[~public].tolist()) - set(labels[evaluation].tolist()) if by_row else ():
        rows = (labels == label) & ~public
        evaluation |= rows & (hashes == hashes[rows].min())
    return public | evaluation, public


class TableFile(OwnSource):
    """Your own CSV or Parquet table. Numbers are standardised, and other columns become one-hot."""

    name: ClassVar[str] = "table"
    kind: ClassVar[DataKind] = "table"
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".parquet")

    label_column: str = Field("label", description="The column that holds the class.")
    columns: tuple[str, ...] | None = Field(None, exclude=True, description="For a file with no header.")
    scale: bool = Field(True, description="False leaves numbers as they are.")

    person: str | None = Field(None, description="The column that says whose each row is. It is no input.")

    def reading(self) -> Reading:
        texts = {column_key(self.person)} if self.person else set()
        return Reading(self.label_column, self.columns, is_text=lambda name: column_key(str(name)) in texts)

    def without_persons(self, parts: list[Examples]) -> tuple[list[Examples], Tensor | None]:
        if self.person is None:
            return parts, None
        rest, names = [], []
        for part in parts:
            table = _table(part.inputs, part.name)
            if (place := find([self.person], list(table.columns), column_key)[0]) < 0:
                raise InputError(
                    f"{part.name} lacks the column {self.person!r}; it has {quoted(table.columns)}"
                )
            if table.shape[1] == 1:
                raise InputError(f"{part.name} has no column but its labels and its people")
            cells = table.iloc[:, place]
            if (missing := unlabelled(cells.to_numpy())).any():
                raise InputError(f"{part.where(int(missing.argmax()))} names no person")
            names += [label_key(as_text(cell)) for cell in cells]
            rest.append(replace(part, inputs=table.drop(columns=cells.name)))
        return rest, torch.tensor([derive(0, "person", name) for name in names])

    def hashes(self, inputs: Inputs) -> Tensor:
        inputs = _table(inputs, self.path.name)
        for column, cells in inputs.items():
            if len(given := cells.dropna()) and pd.api.types.is_list_like(given.iloc[0]):
                raise InputError(
                    f"{self.path.name}, column {column!r}: a cell holds several values; give each a column"
                )
        return super().hashes(np.column_stack([_cell_codes(cells) for _, cells in inputs.items()]))

    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        if named := identifiers(inputs):
            log.warning(
                "%s: %s differs in nearly every row, as an identifier does. A model would learn its rows by "
                "it, and it hides repeated rows. If it is no real feature, remove it from the file.",
                self.path.name,
                quoted(named),
            )
        return torch.from_numpy(np.hstack(encode(inputs, public, self.scale)))


def _table(inputs: Inputs, name: str) -> pd.DataFrame:
    if not isinstance(inputs, pd.DataFrame):
        raise InputError(f"{name} is not a CSV or Parquet table")
    return inputs


def _cell_codes(cells: pd.Series) -> np.ndarray:
    """A number for each cell that depends on its value alone, and not on how the file spells or types it."""
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_bool_dtype(cells):
        with np.errstate(over="ignore"):
            return np.nan_to_num(cells.to_numpy(np.float32, na_value=np.nan), nan=-np.pi).astype(float) + 0.0
    codes, distinct = pd.factorize(cells)
    return np.array([*(zlib.crc32(label_key(as_text(value)).encode()) for value in distinct), -1.0])[codes]


class Arrays(OwnSource):
    """Your own npz file, with inputs `x` and labels `y`: a table if x has two axes, else images."""

    name: ClassVar[str] = "arrays"
    suffixes: ClassVar[tuple[str, ...]] = (".npz",)

    scale: bool = Field(True, description="False leaves values as they are.")

    @property
    def kind(self) -> DataKind:  # type: ignore[override]
        return "images" if read_arrays(self.path)[0].ndim > 2 else "table"

    def reading(self) -> Reading:
        return Reading()

    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        values = np.asarray(inputs)
        if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4:
            raise InputError(
                f"{self.path.name} must hold numbers on 2 to 4 axes, not {values.dtype} {values.shape}"
            )
        if values.ndim == 2:
            return torch.from_numpy(np.hstack(encode(pd.DataFrame(values), public, self.scale)))
        images = torch.from_numpy(np.ascontiguousarray(channels_first(values), np.float32))
        if not (finite := images.isfinite().flatten(1).all(1)).all():
            raise InputError(f"{self.path.name}, row {int(finite.int().argmin())}: a pixel is not finite")
        if not self.scale:
            return images
        low, high = (0, 255) if values.dtype == np.uint8 else map(float, images[public].aminmax())
        return images.sub(low).div_((high - low) / 2 or 1).sub_(1).clamp_(-1, 1)


class ImageFolder(OwnSource):
    """Your own images, in one folder per class."""

    name: ClassVar[str] = "images"

    size: int | None = Field(None, ge=1, le=4096, description="Resize to so many pixels a side.")

    def reading(self) -> Reading:
        if not self.path.is_dir():
            raise InputError(f"{self.path.name} is not a folder")
        return Reading(size=(self.size, self.size) if self.size else None)

    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        return image_rows(np.asarray(inputs), np.empty(0)).inputs
