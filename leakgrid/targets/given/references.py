"""Reference models for a given model: trained by its own recipe, on as many rows as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.artifact import Artifact
from leakgrid.core.stage import Context
from leakgrid.models.adapters.adapter import Adapter, Train
from leakgrid.models.loading import in_memory
from leakgrid.models.outputs.answers import Answers, Kind, Where
from leakgrid.models.outputs.multi_target import by_target, kind_of_labels
from leakgrid.models.outputs.predicted_labels import from_top_label
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.models.querying import UNLIMITED, BatchedQueries
from leakgrid.models.scoring import trained_classes
from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Inputs
from leakgrid.targets.given.rows import GivenData
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter
from leakgrid.utils.seeds import derive, generator, seeded
from leakgrid.utils.subsets import numbered, subset

MOST_MEMBERS_PER_NON_MEMBER = 4
"""With more, a member would be left out of too few references to show what the model says without it."""


@dataclass(frozen=True, eq=False)
class Design:
    """Which rows the references train on: some of the contested ones, and all the other members."""

    data: GivenData
    trained_on: int | None
    seed: int

    @cached_property
    def attacked_rows(self) -> Tensor:
        people, places = numbered(len(self.data.members), self.data.persons)
        members = torch.zeros(people, dtype=torch.bool).scatter_(0, places, self.data.members)
        turn = torch.randperm(int(members.sum()), generator=generator(self.seed, "contested"))
        kept = torch.ones_like(members).masked_scatter_(
            members, turn < MOST_MEMBERS_PER_NON_MEMBER * (~members).sum()
        )
        return kept[places].nonzero()[:, 0]

    @cached_property
    def _people(self) -> tuple[int, Tensor]:
        """Those of the contested rows. A reference gets all of a person's rows, or none."""
        persons = self.data.persons
        return numbered(len(self.attacked_rows), None if persons is None else persons[self.attacked_rows])

    @cached_property
    def _always(self) -> np.ndarray:
        assert self.data.all_rows is not None
        always = self.data.all_rows.members.copy()
        always[self.data.asked[self.attacked_rows]] = False
        return np.flatnonzero(always)

    @cached_property
    def _size(self) -> int:
        members, most = int(self.data.members[self.attacked_rows].sum()), MOST_MEMBERS_PER_NON_MEMBER
        wanted = self.trained_on - len(self._always) if self.trained_on else members
        return min(wanted, len(self.attacked_rows) * most // (most + 1))

    @property
    def rows_each(self) -> int:
        return len(self._always) + self._size

    def included(self, number: int) -> Tensor:
        people, places = self._people
        return subset(people, round(self._size * people / len(places)), number, self.seed)[places]

    def rows(self, number: int) -> np.ndarray:
        """Among all rows. Shuffled, because the members come first and a model may depend on the order."""
        rows = np.concatenate([self.data.asked[self.attacked_rows[self.included(number)]], self._always])
        return np.random.default_rng(derive(self.seed, "order", number)).permutation(rows)


@dataclass(eq=False)
class Retraining:
    """The user's way to train a model. It travels to workers."""

    train: Train
    identity: str
    takes_tensors: bool
    trained_on: int | None
    keeps_models: bool = False
    """Set when some attack will ask the references about rows that it makes up."""

    def fit(self, data: GivenData, number: int, seed: int) -> Adapter:
        assert data.all_rows is not None
        part = data.all_rows[Design(data, self.trained_on, seed).rows(number)]
        with user_code("training a reference model"):
            trained = trained_by(
                self.train, part.inputs, part.labels, self.takes_tensors, derive(seed, "reference", number)
            )
        kind = data.predictions.kind
        model = in_memory(trained, kind if kind in ("labels", "values") else None, self.takes_tensors)
        if data.predictions.are_classes:
            model.classes = trained_classes(part.labels, data.classes)
        else:
            model.targets = len(data.classes)
        return model

    def reference(self, number: int, seed: int, context: Context) -> Artifact:
        """A stage. A user's model could be stored only as a pickle, so its answers are stored instead."""
        data = context.data
        assert isinstance(data, GivenData)
        model = self.fit(data, number, seed)
        answers = answers_of(model, data.own_inputs())
        kind = "values" if data.task == "regression" else model.kind
        kind = kind or (answers.kind() if data.predictions.are_classes else kind_of_labels(answers))
        known = as_served(answers, kind, data.predictions, data.where)
        info = {"kind": kind, "training_size": model.training_size()}
        return Artifact({"probabilities": torch.tensor(known)}, info, model if self.keeps_models else None)


def trained_by(train: Train, inputs: Inputs, labels: np.ndarray, takes_tensors: bool, seed: int) -> Any:
    given = [
        torch.from_numpy(values)
        if takes_tensors and isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        else values
        for values in (inputs, labels)
    ]
    with _all_seeded(seed):
        trained = train(*given)
    if trained is None:
        raise InputError("the function that trains must return its model")
    return trained


def answers_of(reference: Adapter, inputs: Inputs) -> Answers:
    return BatchedQueries(reference, Meter(UNLIMITED)).answers(inputs)


def as_served(
    answers: Answers, kind: Kind, model: Predictions, where: Where = lambda _: "a made-up row"
) -> np.ndarray:
    """As probabilities of the given model's classes. A reference must show no more than that model does."""
    if not model.are_classes:
        found = by_target(answers, kind, model.classes, where)
        return found.round() if model.kind == "labels" else found
    probabilities = answers.converted(kind, model.classes, where)
    if model.top_only:
        return from_top_label(probabilities.argmax(1), probabilities.max(1), len(model.classes))
    if model.kind != "labels":
        return probabilities
    return (probabilities.argmax(1)[:, None] == np.arange(len(model.classes))).astype(np.float64)


@contextmanager
def _all_seeded(seed: int) -> Iterator[None]:
    """The user's training may draw from any global generator; each is put back afterwards."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
