"""Training by the target's recipe, which most defenses vary, and the control that does not train at all."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from leakgrid.core.data import Data
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.training.loop import fit
from leakgrid.training.stacked import fit_many


class Plain(TrainingDefense):
    """Train by the target's own recipe."""

    name = UNDEFENDED

    def adjust(self, job: Job) -> Job:
        """For subclasses that change the recipe or the network before training."""
        return job

    def finish(self, network: nn.Module) -> nn.Module:
        """For subclasses that change the weights after training."""
        return network

    def train(self, job: Job) -> Trained:
        job = self.adjust(job)
        network = job.network()
        fit(network, job.rows, job.recipe, job.seed, job.after_epoch)
        return Trained(self.finish(network))

    def train_references(self, job: Job, subsets: Sequence[Tensor], seeds: Sequence[int]) -> list[nn.Module]:
        job = self.adjust(job)
        networks = [replace(job, seed=seed).network() for seed in seeds]
        fit_many(networks, job.rows, subsets, job.recipe, seeds)
        return [self.finish(network) for network in networks]


class Untrained(TrainingDefense):
    """The control: never looks at the data, so whatever an attack scores here is not leakage."""

    name = CONTROL

    def train(self, job: Job) -> Trained:
        return Trained(job.network().eval())


class CustomLoss(TrainingDefense):
    """Train by the target's own recipe, but with another loss."""

    def why_not_applicable(self, data: Data) -> Notice | None:
        reason = Notice("other data", "{name} is for classifiers of images or tables", name=self.name)
        return reason if data.kind == "text" else None

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
        """Of one batch. Epochs count from 0."""

    def train(self, job: Job) -> Trained:
        network = job.network()
        fit(network, job.rows, job.recipe, job.seed, job.after_epoch, loss=self.loss)
        return Trained(network)
