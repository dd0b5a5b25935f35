"""What is audited: a data source, and a network with its training recipe."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PrivateAttr, model_validator
from torch import nn

from leakgrid.core.attack import Attack
from leakgrid.core.component import Component
from leakgrid.core.data import Data, DataKind
from leakgrid.core.model import Served
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Augmentation, OptimizerName, Recipe, Schedule
from leakgrid.utils.seeds import derive

AUGMENT = "Random changes to each training picture: a list from flip and shift."


class DataSource(Component):
    """Where rows come from. Stages are keyed by the rows that it loads, not by its settings.

    Attributes:
        kind: "images", "table", "text" or "documents". A subclass must set it.
        suffixes: A grid's `data = "file.ext"` with one of these endings means this source, with that `path`.
        published: It is a public benchmark, so noise may be seeded. A subclass does not inherit this.
    """

    kind: ClassVar[DataKind]
    suffixes: ClassVar[tuple[str, ...]] = ()
    published: ClassVar[bool] = False

    @abstractmethod
    def load(self, data_dir: Path) -> Data:
        """Read the data set.

        Args:
            data_dir: Holds one folder per data set.

        Returns:
            Its three splits, which must be the same on every call.
        """

    def for_guarantee(self) -> Self:
        """The source that a defense with a guarantee gets."""
        return self


class PrivateSource(DataSource):
    """Under a guarantee, it takes no scale, category or class from rows that the user has not made public."""

    _under_guarantee: bool = PrivateAttr(False)

    @property
    def under_guarantee(self) -> bool:
        return self._under_guarantee

    def for_guarantee(self) -> Self:
        copy = self.model_copy()
        copy._under_guarantee = True
        return copy


class BaseTarget(Component):
    """What a cell attacks: a `Target` that leakgrid builds, or a model that is given."""

    @property
    def finished(self) -> bool:
        """It is trained already, so no game can choose its rows. Its data is then `FinishedData`."""
        return False

    @property
    def is_language_model(self) -> bool:
        return False

    @abstractmethod
    def seed_for(self, seed: int, role: str) -> int: ...

    def all_settings(self) -> dict[str, Any]:
        return {"target": self.settings()}


class Target(BaseTarget):
    """A network and its training recipe. A subclass restates the defaults that differ.

    Attributes:
        reads: The kinds of data that it takes. A subclass must set it.
        pretrained: It fine-tunes the Hugging Face model that its network holds as `model`.
        data: Where its rows come from.
        epochs: Passes over the private rows.
        batch_size: Rows per step.
        learning_rate: The optimizer's initial rate.
        optimizer: SGD has momentum 0.9.
        schedule: How the learning rate changes.
        augment: Random changes to each training picture.
        sensitive: Columns of a table that the attribute attacks try to infer.
        groups: Columns of a table, for whose groups of rows accuracy and leakage are given apart.
    """

    reads: ClassVar[tuple[DataKind, ...]]
    pretrained: ClassVar[bool] = False

    data: DataSource = Field(exclude=True, description="A data set's name, or a table of its settings.")
    epochs: int = Field(10, ge=1, le=10_000, description="Passes over the private rows.")
    batch_size: int = Field(128, ge=1, description="Rows per step.")
    learning_rate: float = Field(1e-3, gt=0, description="The optimizer's initial rate.")
    optimizer: OptimizerName = Field("adam", description="SGD has momentum 0.9.")
    schedule: Schedule = Field("cosine", description="How the learning rate changes.")
    augment: tuple[Augmentation, ...] = Field((), description=AUGMENT)
    sensitive: tuple[str | int, ...] = Field(
        (), exclude=True, description="Columns of a table that the attribute attacks try to infer."
    )
    groups: tuple[str | int, ...] = Field(
        (), exclude=True, description="Columns of your table. Each of their groups gets figures of its own."
    )
    _clipped: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _augments_pictures(self) -> Self:
        if self.augment and self.data.kind != "images":
            raise ValueError(f"augment is for pictures, and {self.data.label} holds none")
        return self

    @property
    def label(self) -> str:
        return f"{super().label}/{self.data.label}"

    @property
    def is_language_model(self) -> bool:
        return self.data.kind == "text"

    @property
    def recipe(self) -> Recipe:
        rates = self.learning_rate, self.optimizer, self.schedule
        fixed = self.epochs != type(self).model_fields["epochs"].default
        return Recipe(self.epochs, self.batch_size, *rates, augment=self.augment, fixed_epochs=fixed)

    @property
    def clipped(self) -> bool:
        """Its defense takes each row's gradient alone, so `build` must give no layer that mixes rows."""
        return self._clipped

    def seed_for(self, seed: int, role: str) -> int:
        """The folder in which a plug-in's file lies changes no figure."""
        return derive(seed, role, *(name.rpartition("/")[2] for name in (self.name, self.data.name)))

    def all_settings(self) -> dict[str, Any]:
        return super().all_settings() | {"data": self.data.settings()}

    def under(self, defense: str) -> "Target":
        """The target that the training defense of that name gets."""
        return self

    def for_clipping(self) -> Self:
        """The target that a defense gets if it takes each row's gradient alone."""
        copy = self.model_copy()
        copy._clipped = True
        return copy

    def why_not_applicable(self, defense: str, attack: Attack) -> Notice | str | None:
        """Why that training defense or that attack makes no sense for it, if so."""
        return None

    def outline(self, data: Data) -> str:
        """Whatever decides the network for that `data`, and is not in `identity`."""
        return ""

    def prepare_key(self) -> Any:
        """What `prepare` and `precompute` depend on, as JSON. Targets that agree on it share their data."""
        return None

    def prepare(self, data: Data) -> Data:
        """The source's data as this network takes it, for example in its own tokens."""
        return data

    def precompute(self, data: Data, folder: Path, device: torch.device) -> Data:
        """The prepared data behind whatever no training changes. Dear results are kept in the `folder`."""
        return data

    def frozen_part(self) -> nn.Module | None:
        """The network that `precompute` applies, if it does."""
        return None

    def users_part(self, network: nn.Module) -> nn.Module:
        """Of a network that it built, the module whose weights the user's own code can load."""
        return network

    def check(self, data: Data) -> None:
        """Raise `InputError` if this network cannot be built for the data."""

    @abstractmethod
    def build(self, data: Data) -> nn.Module:
        """Make a fresh network.

        Args:
            data: Only its shape and its classes may be used.

        Returns:
            A network that gives logits, with the classes last.
        """

    def utility(self, model: Served, data: Data) -> dict[str, float]:
        """Result columns of the `model`, behind its output defenses, on the `data`'s evaluation rows."""
        return {"accuracy": model.accuracy(data.evaluation)}
