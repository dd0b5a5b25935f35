from dataclasses import replace
from math import prod
from typing import ClassVar

import torch
from pydantic import Field
from torch import nn

from leakgrid.plugin import (
    Data,
    DataSource,
    InversionAttack,
    Inverted,
    MembershipAttack,
    OutputDefense,
    Rows,
    Target,
    Trained,
    TrainingDefense,
    fit,
)


class Bars(DataSource):
    """Noisy pictures of a bright bar, whose height is the class."""

    name: ClassVar[str] = "bars"
    kind: ClassVar[str] = "images"

    def load(self, data_dir):
        labels = torch.arange(900) % 4
        images = torch.rand(900, 1, 16, 16, generator=torch.Generator().manual_seed(0)) - 1
        images += (torch.arange(16) // 4 == labels[:, None])[:, None, :, None]
        rows = Rows(images, labels)
        return Data(self.kind, rows[:500], rows[500:700], rows[700:], ("top", "upper", "lower", "bottom"))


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


class Averaging(InversionAttack):
    """Weigh random images by the score that each class gives them."""

    name: ClassVar[str] = "averaging"

    def invert(self, oracle, challenge):
        noise = 2 * torch.rand(self.queries, *challenge.shape, device=challenge.device) - 1
        scores = oracle(noise)
        images = torch.tensordot((scores - scores.mean(0)).T, noise, dims=1)
        return Inverted({oracle.used: images / images.abs().max()})
