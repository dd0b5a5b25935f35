"""A user's table, arrays or image folder as the data of a grid."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.component import UserPath
from leakgrid.core.data import DataKind, Rows
from leakgrid.core.errors import InputError
from leakgrid.core.seeds import generator
from leakgrid.data.labelled import LabelledSource, image_rows, place_in_class
from leakgrid.readers.arrays import channels_first, read_arrays
from leakgrid.readers.encoding import encode
from leakgrid.readers.examples import Inputs, Reading, joined, read_examples
from leakgrid.readers.names import classes_of, codes_of, refuse_twins

HELD_OUT = 3
"""Without a test file, one row in so many of each class is a test row."""


class OwnSource(LabelledSource):
    path: UserPath = Field(description="The private rows.")
    test: UserPath | None = Field(None, description="The test rows. Unset: a third of each class.")

    @abstractmethod
    def reading(self) -> Reading: ...

    @abstractmethod
    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        """All rows as a network takes them. Any constant must come from the public ones."""

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        parts = [read_examples(path, "", self.reading()) for path in (self.path, self.test) if path]
        classes = classes_of(*(part.labels for part in parts))
        refuse_twins(classes)
        labels = torch.from_numpy(np.concatenate([codes_of(part.labels, classes) for part in parts]))
        # Files are often sorted by class, and `private_rows` takes the first rows.
        order = torch.randperm(len(labels), generator=generator(0, "own rows"))
        held = order >= len(parts[0]) if self.test else place_in_class(labels[order]) % HELD_OUT == 1
        private, test = order[~held], order[held]
        public = test[: self.public_rows] if self.public_rows else test[place_in_class(labels[test]) % 2 == 1]
        if len(public) == 0:
            raise InputError(f"{self.path.name} has too few rows to hold some out for testing")
        rows = Rows(self.encode(joined(*parts) if self.test else parts[0].inputs, public.numpy()), labels)
        return rows[private], rows[test], classes


class TableFile(OwnSource):
    """Your own CSV or Parquet table. Numbers are standardised, and other columns become one-hot."""

    name: ClassVar[str] = "table"
    kind: ClassVar[DataKind] = "table"
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".parquet")

    label_column: str = Field("label", description="The column that holds the class.")
    columns: tuple[str, ...] | None = Field(None, exclude=True, description="For a file with no header.")
    scale: bool = Field(True, description="False leaves numbers as they are.")

    def reading(self) -> Reading:
        return Reading(self.label_column, self.columns)

    def encode(self, inputs: Inputs, public: np.ndarray) -> Tensor:
        if not isinstance(inputs, pd.DataFrame):
            raise InputError(f"{self.path.name} is not a CSV or Parquet table")
        for column, cells in inputs.items():
            if len(given := cells.dropna()) and pd.api.types.is_list_like(given.iloc[0]):
                raise InputError(
                    f"{self.path.name}, column {column!r}: a cell holds several values; give each a column"
                )
        return torch.from_numpy(np.hstack(encode(inputs, public, self.scale)))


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
