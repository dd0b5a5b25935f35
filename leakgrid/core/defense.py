"""A defense either trains the model or filters its outputs."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from leakgrid.core.component import Component
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.model import Filter, Predict
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import AfterEpoch, Recipe
from leakgrid.core.record import Guarantee
from leakgrid.core.stage import Artifact
from leakgrid.utils.seeds import seeded


@dataclass(frozen=True)
class Job:
    """One model to train.

    Attributes:
        build: Makes a fresh network. Call `network`, which also seeds it and moves it to the device.
        recipe: The target's epochs, batch size, optimizer and schedule.
        kind: The kind of data.
        rows: The private rows, as the game planned them. Their order does not tell which are canaries.
        public: Inputs that anyone may see. Their labels may grade a defense's diagnostics, but never train
            it.
        classes: The number of classes.
        seed: For all of the defense's own draws.
        device: Where to train.
        after_epoch: To be called with the network and the number of epochs finished, if it is set.
        prepared: The result of the defense's `preparation`.
        published: The rows are of a public benchmark, so the noise of a guarantee may be seeded.
    """

    build: Callable[[], nn.Module]
    recipe: Recipe
    kind: DataKind
    rows: Rows
    public: Rows
    classes: int
    seed: int
    device: torch.device
    after_epoch: AfterEpoch | None = None
    prepared: Artifact | None = None
    published: bool = False

    def network(self) -> nn.Module:
        """The initial network, the same under every defense."""
        with seeded(self.seed, "initial weights"):
            return self.build().to(self.device)


@dataclass(frozen=True)
class Trained:
    """What a training defense gives back.

    Attributes:
        network: The model to attack. It gives logits.
        guarantee: The privacy that the training spent, if the defense accounts for it.
        metrics: Further result columns.
        details: Small JSON for the report.
        warning: Set when the model is unfit for use. The boards show it, and do not rank the defense.
    """

    network: nn.Module
    guarantee: Guarantee | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    warning: Notice | str | None = None

    def guarantee_on(self, data: Data) -> Guarantee | None:
        """A defense answers for the rows that it was given. This adds what else of the data is exposed."""
        return self.guarantee and self.guarantee.with_caveats(data.caveat)


class Preparation(Component):
    """Work that many settings of a defense share, such as teachers' votes: a cached stage of its own."""

    @abstractmethod
    def run(self, job: Job) -> Artifact: ...


class TrainingDefense(Component):
    """A defense that trains the model in its own way. Its fields are its settings.

    Attributes:
        needs_pretrained: It applies only to a model that starts from pretrained weights.
        gives_guarantee: It returns a `Guarantee`. A user's data is then prepared with no constant from a
            private row, or is refused.
        clips_rows: It takes each row's gradient alone, so a user's network loses the layers that mix rows.
        outside_data: Any data or pretrained weights that it brings with it. The scorecard shows them.
    """

    needs_pretrained: ClassVar[bool] = False
    gives_guarantee: ClassVar[bool] = False
    clips_rows: ClassVar[bool] = False
    outside_data: ClassVar[str] = ""

    @property
    def outputs(self) -> "tuple[ServingDefense, ...]":
        """Output defenses that are part of this one. They come before any others."""
        return ()

    def why_not_applicable(self, data: Data) -> Notice | str | None:
        """Why this defense makes no sense for the data, if so. The cell is then `not_applicable`."""
        return None

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        """Raise `InputError` if the settings cannot work for so many `rows` of `data`, by `recipe`."""

    def replace_network(self, network: nn.Module, shape: tuple[int, ...], classes: int) -> nn.Module:
        """The fresh network that `job.network()` gives, and that the trained weights are loaded into.

        Args:
            network: The target's own, which is kept by default.
            shape: Of one row.
            classes: The number of logits to give.
        """
        return network

    def baseline(self) -> "TrainingDefense | None":
        """What its cost in accuracy is measured against, if it has an advantage that plain training lacks."""
        return None

    def preparation(self) -> Preparation | None:
        return None

    @abstractmethod
    def train(self, job: Job) -> Trained:
        """Train one model.

        Args:
            job: The rows and the recipe. Start from `job.network()`, and seed any draw from `job.seed`.

        Returns:
            The network, with any guarantee.
        """

    def train_references(self, job: Job, subsets: Sequence[Tensor], seeds: Sequence[int]) -> list[nn.Module]:
        """One model for each of the `subsets` of the `job`'s rows, trained as the target is, by `seeds`."""
        networks = []
        for subset, seed in zip(subsets, seeds, strict=True):
            single = replace(job, rows=job.rows[subset], seed=seed)
            if preparation := self.preparation():
                single = replace(single, prepared=preparation.run(single))
            networks.append(self.train(single).network)
        return networks


Examples = Callable[[], tuple[Tensor, Tensor]]
"""Gives a model's undefended scores for rows that it was trained on, and for others."""


@dataclass(frozen=True)
class Serving:
    """One model that is about to answer.

    Attributes:
        seed: The defender's secret: the same in every stage, and another for each reference model.
        classes: The number of scores in an answer.
        spread: How much each value of a row usually varies. It has a row's shape, and is on the run's device.
        undefended: The model's own probabilities, if leakgrid trained it.
        examples: Gives the model's undefended scores for some members, and for some non-members. A defense
            that calls it must set `reads_members`.
    """

    seed: int
    classes: int
    spread: Tensor
    undefended: Predict | None = None
    examples: Examples | None = None


class ServingDefense(Component):
    """An output defense in general: it may use the rows that are asked about, a seed and a memory.

    Attributes:
        adds_noise: Noise that a repeat does not show, but that averaging over similar rows removes.
        reads_members: It learns from the training rows, outside any guarantee of the training.
        any_task: It also serves a regressor's values, and the probabilities of several labels.
        outside_data: Any data or pretrained weights that it brings with it. The scorecard shows them.
    """

    adds_noise: ClassVar[bool] = False
    reads_members: ClassVar[bool] = False
    any_task: ClassVar[bool] = False
    outside_data: ClassVar[str] = ""

    def why_not_applicable(self, data: Data) -> Notice | str | None:
        """Why this defense makes no sense for the data, if so. The cell is then `not_applicable`."""
        return None

    @abstractmethod
    def filter_for(self, serving: Serving) -> Filter | Predict:
        """Set the defense up for one model and one stage.

        Args:
            serving: What the defender knows of that model.

        Returns:
            A `Filter`, or a function of the scores alone.
        """


class OutputDefense(ServingDefense):
    """An output defense that needs the scores alone. Its fields are its settings."""

    def filter_for(self, serving: Serving) -> Predict:
        return self.apply

    @abstractmethod
    def apply(self, scores: Tensor) -> Tensor:
        """Filter the model's answers.

        Args:
            scores: Class probabilities, shaped (rows, classes).

        Returns:
            The answers to give in their place, in the same shape.
        """
