"""What is audited: a data source, and a network with its training recipe."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field
from torch import nn

from leakgrid.core.component import Component
from leakgrid.core.data import Data, DataKind
from leakgrid.core.oracle import Served, in_batches
from leakgrid.core.training import OptimizerName, Recipe, Schedule


class DataSource(Component):
    """Where rows come from. Stages are keyed by the rows that it loads, not by its settings."""

    kind: ClassVar[DataKind]
    suffixes: ClassVar[tuple[str, ...]] = ()
    """A grid's `data = "file.ext"` with one of these endings means this source, with that `path`."""

    @abstractmethod
    def load(self, data_dir: Path) -> Data:
        """Read the splits. `data_dir` holds one folder per data set."""


class Target(Component):
    """A network and its recipe. Subclasses restate the defaults that differ."""

    reads: ClassVar[tuple[DataKind, ...]]

    data: DataSource = Field(exclude=True, description="A data set's name, or a table of its settings.")
    epochs: int = Field(10, ge=1, le=10_000, description="Passes over the private rows.")
    batch_size: int = Field(128, ge=1, description="Rows per step.")
    learning_rate: float = Field(1e-3, gt=0, description="The optimizer's initial rate.")
    optimizer: OptimizerName = Field("adam", description="SGD has momentum 0.9.")
    schedule: Schedule = Field("cosine", description="How the learning rate falls.")

    @property
    def label(self) -> str:
        return f"{super().label}/{self.data.label}"

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.epochs, self.batch_size, self.learning_rate, self.optimizer, self.schedule)

    def reading(self) -> Any:
        """What `prepare` depends on, as JSON. Targets that agree on it share one copy of the data."""
        return None

    def prepare(self, data: Data) -> Data:
        """The source's data as this network takes it, for example in its own tokens."""
        return data

    def check(self, data: Data) -> None:
        """Raise `InputError` if this network cannot be built for the data."""

    @abstractmethod
    def build(self, data: Data) -> nn.Module:
        """A fresh network that gives logits, classes last. Only the data's shape and classes may be used."""

    def utility(self, model: Served, data: Data) -> dict[str, float]:
        """Result columns measured on the evaluation rows, after the output defenses."""
        scores = in_batches(model, data.evaluation.inputs).cpu()
        # Rounding makes ties, and a tie must not favour whichever class comes first.
        winners = (scores == scores.amax(1, keepdim=True)).double()
        credit = winners.gather(1, data.evaluation.labels[:, None])[:, 0] / winners.sum(1)
        return {"accuracy": credit.mean().item()}
