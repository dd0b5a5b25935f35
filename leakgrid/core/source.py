"""Where a cell's model comes from. Games use it through its capabilities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from torch import nn

from leakgrid.core.cell import Cell
from leakgrid.core.component import Component
from leakgrid.core.data import Data, Grouping, Rows
from leakgrid.core.notice import Notice
from leakgrid.core.record import Share
from leakgrid.core.stage import Artifact, Context, Stage

AnyCapability = TypeVar("AnyCapability", bound="Capability")


class Plan(Component):
    """Which rows the target trains on: by default, the private ones. It is part of the model's key."""

    name: ClassVar[str] = "private rows"
    share: ClassVar[Share] = "all"
    """Of the private rows."""
    plants: ClassVar[bool] = False
    """It adds canaries."""

    def rows(self, data: Data, seed: int) -> Rows:
        return data.private

    def row_count(self, data: Data) -> int:
        """About how many rows that is."""
        return len(data.private)

    def observe(self, network: nn.Module, epoch: int, data: Data, seed: int) -> dict[str, Any] | None:
        """Figures to keep after an epoch. They reach the record as details["training"]["history"]."""
        return None


class RandomHalf(Plan):
    """Half of the private rows, so that the others can serve as non-members."""

    name: ClassVar[str] = "a random half"
    share: ClassVar[Share] = "half"

    def rows(self, data: Data, seed: int) -> Rows:
        split = data.split(seed)
        return split.rows[split.members]

    def row_count(self, data: Data) -> int:
        return (len(data.private) + data.pinned) // 2


@dataclass(frozen=True)
class Description:
    """What a source adds to its cell's record."""

    facts: dict[str, str] = field(default_factory=dict)
    """How the user's input was understood, for the report."""
    warning: Notice | None = None
    """Why the cell's figures may be too low."""
    stored_rows: Notice | None = None
    """How the model that is to be released holds its training rows, if it does."""
    columns: dict[str, float] = field(default_factory=dict)
    """Result columns on what else its file holds."""
    retried_rows: int = 0
    """Rows that a server was sent in vain, which count among the attack's queries."""
    gives_labels: bool = False
    """The model answers with a label, and no scores."""


class ModelSource(ABC):
    """Unless it is `local`, it travels to workers with its stages, and must hold nothing large."""

    cell: Cell
    """With the attack's open settings filled in for this model."""
    local: ClassVar[bool] = False
    """Stages that serve the model must run in this process."""

    def lacks(self, capability: type["Capability"]) -> Notice | None:
        """Why this model does not have the capability, if so."""
        return None if isinstance(self, capability) else capability.missing

    def has(self, capability: type["Capability"]) -> bool:
        return not self.lacks(capability)

    def as_a(self, capability: type[AnyCapability]) -> AnyCapability:
        """For a capability that the game needs, or has asked about."""
        assert isinstance(self, capability)
        return self

    def why_not_applicable(self, data: Data) -> Notice | None:
        """Why the cell's defense or attack makes no sense for this model, if so."""
        return None

    @abstractmethod
    def model_stage(self, plan: Plan, data: Data) -> Stage:
        """Its info holds "guarantee", "metrics", "details" and "warning".

        Settings are checked here. Only a `Retrainable` model follows the plan.
        """

    @abstractmethod
    def utility(self, context: Context) -> dict[str, Any]:
        """Result columns, measured after the output defenses."""

    def groupings(self, data: Data) -> Sequence[Grouping]:
        """The user's groups of rows. Their codes begin with those of the candidates."""
        return data.groups

    def on_evaluation_rows(self, context: Context) -> Artifact:
        """For a classifier that leakgrid trained: its first answers, and the `Details` of `core.utility`."""
        return Artifact()

    def attack_identity(self) -> dict[str, Any]:
        """What else decides the answers that the attack gets."""
        return {}

    def describe(self, stages: Sequence[Mapping[str, Any]]) -> Description:
        """Given the info of each of the cell's stages, or of none if it did not finish."""
        return Description()


class Capability(ModelSource):
    """Something that only some models can do. `core.capabilities` has them all."""

    missing: ClassVar[Notice]
    """Why a game cannot be played without it."""
