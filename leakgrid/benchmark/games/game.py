"""What the runner asks of a game."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.component import Component
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.target import DataSource


class Plan(Component):
    """Which rows the target trains on: by default, the private ones. It is part of the model's key."""

    name: ClassVar[str] = "private rows"

    def rows(self, data: Data, seed: int) -> Rows:
        return data.private

    def row_count(self, data: Data) -> int:
        """About how many rows that is."""
        return len(data.private)

    def observe(self, network: nn.Module, epoch: int, data: Data, seed: int) -> dict[str, Any] | None:
        """Figures to keep after an epoch. They reach the record as details["training"]["history"]."""
        return None


class Game(ABC):
    """One cell's game. It travels to workers, so it holds the cell and nothing large.

    A plan's methods are given `cell.seed_for("plan")`.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it whenever the challenge or the scoring changes."""
    reads: ClassVar[tuple[DataKind, ...]]

    def __init__(self, cell: Cell) -> None:
        self.cell = cell

    def objection(self, data: Data) -> str | None:
        """Why the pairing makes no sense, if so. The cell is then `not_applicable`."""
        return None

    def check(self, data: Data) -> None:  # noqa: B027
        """Raise `InputError` if the settings cannot work. Called before any training."""

    def plan(self) -> Plan:
        return Plan()

    @abstractmethod
    def budget(self, data: Data) -> int:
        """The most queries that the attack may send."""

    def precision(self, device: torch.device) -> str:
        return "float32"

    def cpu_seconds(self, data: Data) -> float:
        """A rough running time of the attack on a CPU, where that can be long."""
        return 0.0

    def attack_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        """Stages that `attack` finds in its context, beside "model"."""
        return {}

    def outside_needs(self, data: Data, load: Callable[[DataSource], Data]) -> dict[str, Stage]:
        """More such stages, made from another data set than the target's."""
        return {}

    def score_needs(self, data: Data) -> dict[str, Stage]:
        """Stages that `score` finds in its context, beside "model" and "evidence"."""
        return {}

    @abstractmethod
    def attack(self, context: Context) -> Artifact:
        """Run the attack against an oracle, with torch's global generators already seeded.

        The info holds "queries", and may hold "metrics" (result columns) and "details" (for the report).
        """

    @abstractmethod
    def score(self, context: Context) -> Artifact:
        """Grade the evidence. The info holds "metrics", and may hold "details" and a "warning"."""
