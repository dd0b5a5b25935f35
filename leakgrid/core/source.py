"""Where a cell's model comes from. Games ask here, and so never learn whether it was trained or given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from leakgrid.core.artifact import Artifact
from leakgrid.core.cell import Cell
from leakgrid.core.component import Component
from leakgrid.core.data import Data, Rows
from leakgrid.core.model import Model
from leakgrid.core.readings import Readings
from leakgrid.core.stage import Context, Stage
from leakgrid.core.text_model import TextModel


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


class ModelSource(ABC):
    """Unless it is `local`, it travels to workers with its stages, and must hold nothing large."""

    cell: Cell
    """With the attack's open settings filled in for this model."""
    local: ClassVar[bool] = False
    """Stages that serve the model must run in this process."""

    @abstractmethod
    def why_not_applicable(self, data: Data) -> str | None:
        """Why the cell's defense or attack makes no sense for this model, if so."""

    @abstractmethod
    def model_stage(self, plan: Plan, data: Data) -> Stage:
        """Its info holds "guarantee", "metrics", "details" and "warning". Settings are checked here."""

    @abstractmethod
    def reference_stages(self, data: Data, device: torch.device) -> list[Stage]:
        """The attack's reference models. Asking for more later leaves these stages as they are."""

    @abstractmethod
    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> Model:
        """The model of the stage "model". `dtype` is the finest precision that the attack can take."""

    @abstractmethod
    def serve_references(self, context: Context, stored: Sequence[Artifact]) -> tuple[list[Model], Tensor]:
        """The models, and booleans shaped (references, candidates): which rows each was trained on."""

    @abstractmethod
    def utility(self, context: Context) -> dict[str, Any]:
        """Result columns, measured after the output defenses."""

    def reading_stages(self, plan: Plan, data: Data) -> dict[str, Stage]:
        """For a language model, the stages that `readings` needs beside "model"."""
        return {}

    def readings(self, context: Context) -> tuple[Readings | None, Readings | None]:
        """A language model's stored pass over the candidates, and its base's, where there is one."""
        return None, None

    def serve_base(self) -> TextModel | None:
        """The base of a given language model."""
        return None

    def attacked_rows(self, data: Data) -> Tensor | slice:
        """The candidates that the attack's references are trained both with and without."""
        return slice(None)

    @property
    def shares_its_recipe(self) -> bool:
        """The model and its references were trained here by the same code, and so are alike."""
        return True

    def attack_identity(self) -> dict[str, Any]:
        """What else decides the answers that the attack gets."""
        return {}

    def facts(self) -> dict[str, str]:
        """How the user's input was understood, for the report."""
        return {}

    def retried_rows(self) -> int:
        """Rows that a server was sent in vain, which count among the attack's queries."""
        return 0

    def stored_rows(self) -> str | None:
        """How the model that is to be released holds its training rows, if it does."""
        return None

    def contents(self) -> dict[str, float]:
        """Result columns on what the file of the model that is to be released holds."""
        return {}

    def doubt(self, stages: Sequence[Mapping[str, Any]]) -> str | None:
        """Why the cell's figures may be too low, if so, given the info of each of its stages."""
        return None
