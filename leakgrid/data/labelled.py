"""What all classification data shares: the fixed splits, and the settings that make it harder."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.target import DataSource
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import generator

SHIPPED = Path(__file__).parent / "shipped"


def image_rows(pixels: np.ndarray, labels: np.ndarray) -> Rows:
    """Rows from bytes shaped (rows, height, width) or (rows, height, width, channels)."""
    images = torch.from_numpy(pixels.astype(np.float32)).div_(127.5).sub_(1)
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()
    return Rows(images, torch.from_numpy(labels.astype(np.int64)))


def place_in_class(labels: Tensor) -> Tensor:
    """For each row, how many earlier rows have its label."""
    ordered, order = labels.sort(stable=True)
    places = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order, places)


class ClassificationSource(DataSource):
    kind: ClassVar[DataKind] = "images"

    private_rows: int | None = Field(None, ge=2, description="Train on only the first so many rows.")
    public_rows: int | None = Field(
        None,
        ge=1,
        description="The first so many test rows are public. Unset: every other row of each class.",
    )
    mislabelled: float = Field(0.0, ge=0, lt=1, description="Fraction of private rows given a wrong label.")
    imbalance: float = Field(
        1.0, ge=1, description="Thin the private rows: the last class keeps one in so many, the first all."
    )

    def splits(self, private: Rows, test: Rows, public: Tensor, classes: tuple[str, ...]) -> Data:
        """`public` marks the test rows that anyone may see."""
        if len(classes) < 2:
            raise InputError(f"{self.label} has only one class")
        if (self.private_rows or 0) > len(private):
            raise InputError(f"private_rows is {self.private_rows}, but {self.name} has {len(private)}")
        if (self.public_rows or 0) >= len(test):
            raise InputError(f"public_rows must leave some of the {len(test)} test rows for evaluation")
        private = self._mislabel(private[self.kept(private.labels, len(classes))], len(classes))
        return Data(self.kind, private, evaluation=test[~public], public=test[public], classes=classes)

    def public_among(self, labels: Tensor) -> Tensor:
        if self.public_rows is None:
            return place_in_class(labels) % 2 == 1
        return torch.arange(len(labels)) < self.public_rows

    def kept(self, labels: Tensor, classes: int) -> Tensor | slice:
        """Which of the private rows `private_rows` and `imbalance` leave."""
        if self.imbalance == 1:
            return slice(self.private_rows)
        labels = labels[: self.private_rows]
        shares = self.imbalance ** -torch.linspace(0, 1, classes)
        quotas = (labels.bincount(minlength=classes) * shares).round().clamp(min=1)
        return (place_in_class(labels) < quotas[labels]).nonzero()[:, 0]

    def _mislabel(self, rows: Rows, classes: int) -> Rows:
        draws = generator(0, "mislabelled")
        wrong = torch.randperm(len(rows), generator=draws)[: round(self.mislabelled * len(rows))]
        labels = rows.labels.clone()
        labels[wrong] = (labels[wrong] + torch.randint(1, classes, wrong.shape, generator=draws)) % classes
        return rows.relabelled(labels)


class LabelledSource(ClassificationSource):
    """A published data set, which comes split into training and test rows."""

    @abstractmethod
    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        """The training rows, the test rows and the names of the classes."""

    def load(self, data_dir: Path) -> Data:
        private, test, classes = self.read(data_dir)
        return self.splits(private, test, self.public_among(test.labels), classes)
