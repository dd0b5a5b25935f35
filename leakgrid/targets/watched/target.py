"""A watched run as the pipeline's target. Its model is the trace of its training, and answers nothing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import torch
from pydantic import Field

from leakgrid.core.artifact import Artifact
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, Rows
from leakgrid.core.record import Guarantee
from leakgrid.core.source import ModelSource, Plan
from leakgrid.core.stage import Context, Stage
from leakgrid.core.target import BaseTarget
from leakgrid.stats.sampled_gaussian import LEAST_DELTA

_NONE = Rows(torch.empty(0, 0), torch.empty(0, dtype=torch.long))
NO_DATA = Data("table", _NONE, _NONE, _NONE, ())
"""The user's rows never reach leakgrid."""


class Watched(BaseTarget):
    name: ClassVar[str] = "watched"

    epsilon: float = Field(gt=0, description="The claim for the whole run.")
    delta: float = Field(ge=LEAST_DELTA, lt=1, description="The claim's delta.")
    noise_multiplier: float = Field(description="As it was declared before the first step.")
    expected_rows: float = Field(description="The size of a batch, as the accountant was told.")
    faults: dict[str, str] = Field({}, description="By part, what the watcher saw go wrong.")
    doubts: dict[str, str] = Field({}, description="By part, what it could not vouch for.")
    trace: Any = Field(exclude=True)

    def seed_for(self, seed: int, role: str) -> int:
        return seed


@dataclass
class WatchedSource(ModelSource):
    cell: Cell
    target: Watched
    local: ClassVar[bool] = True

    def why_not_applicable(self, data: Data) -> str | None:
        return None

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        digest = hashlib.sha256(b"".join(values.tobytes() for values in vars(self.target.trace).values()))
        identity = {"target": self.target.identity(), "trace": digest.hexdigest()}
        return Stage("trace", identity, self._stored, local=True)

    def _stored(self, context: Context) -> Artifact:
        claim = Guarantee(epsilon=self.target.epsilon, delta=self.target.delta, accountant="as claimed")
        info = {"guarantee": claim.model_dump(), "metrics": {}, "details": {}, "warning": None}
        return Artifact(self.target.trace.tensors(), info)

    def reference_stages(self, data: Data, device: torch.device) -> list[Stage]:
        return []

    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> NoReturn:
        raise TypeError("a watched run has no model to ask")

    def serve_references(self, context: Context, stored: Sequence[Artifact]) -> NoReturn:
        raise TypeError("a watched run has no reference models")

    def utility(self, context: Context) -> dict[str, Any]:
        return {}

    def facts(self) -> dict[str, str]:
        trace = self.target.trace
        return {
            "Claim": f"ε = {self.target.epsilon:g} at a delta of {self.target.delta:g}",
            "Rows": f"{len(trace.uses):,}",
            "Steps": f"{len(trace.batches):,}, of which {len(trace.trials):,} were trials",
            "Release": "A watched run is a test. Do not release its model.",
        }
