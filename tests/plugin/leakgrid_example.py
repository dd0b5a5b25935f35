from dataclasses import replace
from math import prod
from typing import ClassVar

from pydantic import Field
from torch import nn

from leakgrid.plugin import MembershipAttack, OutputDefense, Target, Trained, TrainingDefense, fit


class Narrow(Target):
    """One small hidden layer."""

    name: ClassVar[str] = "narrow"
    reads: ClassVar[tuple[str, ...]] = ("images", "table")

    width: int = Field(16, ge=1, description="Hidden units.")

    def build(self, data):
        hidden = nn.Linear(prod(data.shape), self.width)
        return nn.Sequential(nn.Flatten(), hidden, nn.Tanh(), nn.Linear(self.width, len(data.classes)))


class EarlyStop(TrainingDefense):
    """Train for a single epoch."""

    name: ClassVar[str] = "early-stop"

    def train(self, job):
        network = job.network()
        fit(network, job.rows, replace(job.recipe, epochs=1), job.seed, job.after_epoch)
        return Trained(network)


class TopK(OutputDefense):
    """Show only the highest scores."""

    name: ClassVar[str] = "top-k"

    k: int = Field(3, ge=1, description="Scores kept.")

    def apply(self, scores):
        return scores * (scores >= scores.topk(self.k).values[:, -1:])


class Confidence(MembershipAttack):
    """A confident answer means member, whatever the label."""

    name: ClassVar[str] = "confidence"

    def score(self, oracle, challenge):
        return oracle(challenge.candidates.inputs).amax(1)
