"""What the defenses that change only the training's loss share."""

from abc import abstractmethod

from torch import Tensor

from leakgrid.core.data import Data
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.training.loop import fit


class CustomLoss(TrainingDefense):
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
