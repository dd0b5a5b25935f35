"""A watched run as the pipeline's target. Its model is the trace of its training, and answers nothing."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field

from leakgrid.core.capabilities import Traced
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, Rows
from leakgrid.core.record import Guarantee
from leakgrid.core.source import Description, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.core.target import BaseTarget
from leakgrid.core.trace import LoopClaim

_NONE = Rows(torch.empty(0, 0), torch.empty(0, dtype=torch.long))
NO_DATA = Data("table", _NONE, _NONE, _NONE, ())
"""The user's rows never reach leakgrid."""


class Watched(BaseTarget, LoopClaim):
    name: ClassVar[str] = "watched"

    trace: Any = Field(exclude=True)

    def seed_for(self, seed: int, role: str) -> int:
        return seed


@dataclass
class WatchedSource(Traced):
    cell: Cell
    claim: Watched
    local: ClassVar[bool] = True

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        digest = hashlib.sha256(b"".join(values.tobytes() for values in vars(self.claim.trace).values()))
        identity = {"target": self.claim.identity(), "trace": digest.hexdigest()}
        return Stage("trace", identity, self._stored, local=True)

    def _stored(self, context: Context) -> Artifact:
        claim = Guarantee(epsilon=self.claim.epsilon, delta=self.claim.delta, accountant="as claimed")
        info = {"guarantee": claim.model_dump(), "metrics": {}, "details": {}, "warning": None}
        return Artifact(self.claim.trace.tensors(), info)

    def utility(self, context: Context) -> dict[str, Any]:
        return {}

    def describe(self, stages: Sequence[Mapping[str, Any]]) -> Description:
        trace = self.claim.trace
        facts = {
            "Claim": f"ε = {self.claim.epsilon:g} at a delta of {self.claim.delta:g}",
            "Rows": f"{len(trace.uses):,}",
            "Steps": f"{len(trace.batches):,}, of which {len(trace.trials):,} were trials",
            "Release": "A watched run is a test. Do not release its model.",
        }
        return Description(facts)
