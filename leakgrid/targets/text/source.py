"""A language model that leakgrid trains, with the stored pass that membership and extraction share."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from leakgrid.core.artifact import Artifact
from leakgrid.core.capabilities import TokenScorer
from leakgrid.core.data import IGNORED, Data
from leakgrid.core.reading import Tokenised, read
from leakgrid.core.readings import Readings
from leakgrid.core.source import Plan
from leakgrid.core.stage import Context, Stage
from leakgrid.core.text_model import passages_of
from leakgrid.targets.trained.source import TrainedSource


@dataclass
class TrainedText(TrainedSource, TokenScorer):
    def why_not_applicable(self, data: Data) -> str | None:
        if "a base model" in self.cell.attack.text_access and not self.target.pretrained:
            return f"it needs a base model, and {self.target.name} is trained from nothing"
        return super().why_not_applicable(data)

    def reading_stages(self, plan: Plan, data: Data) -> dict[str, Stage]:
        stages = {"read": Stage("read", {}, self._read_own, {"model": self.model_stage(plan, data)})}
        if self.target.pretrained:
            identity = {"data": data.digest, "target": self.target.identity()}
            stages["read base"] = Stage("read", identity, self._read_base)
        return stages

    def readings(self, context: Context) -> tuple[Readings | None, Readings | None]:
        own, base = (context.inputs.get(role) for role in ("read", "read base"))
        return Readings(**own.tensors) if own else None, Readings(**base.tensors) if base else None

    def _read_own(self, context: Context) -> Artifact:
        return _read(self.serve(context).network, context)

    def _read_base(self, context: Context) -> Artifact:
        return _read(self.target.build(context.data).to(context.device).eval(), context)


def _read(network: nn.Module, context: Context) -> Artifact:
    rows, lengths = context.data.private, np.array(list(map(len, context.data.classes)))
    tokenised = []
    for inputs, labels in zip(rows.inputs.numpy(), rows.labels.numpy(), strict=True):
        tokens = labels[labels != IGNORED]
        ends = np.append(0, lengths[tokens].cumsum())
        tokenised.append(Tokenised(np.append(inputs[0], tokens), ends))
    window = rows.labels.shape[1] + 1
    return Artifact(
        read(network, passages_of(context.data), tokenised, window, len(lengths), context.device).tensors()
    )
