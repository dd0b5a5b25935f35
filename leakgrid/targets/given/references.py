"""Reference models for a given model: trained by its own recipe, or generic networks where it has none."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.core.data import Rows
from leakgrid.core.model import in_batches
from leakgrid.core.recipe import Recipe
from leakgrid.core.stage import Artifact, Context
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
from leakgrid.targets.trained.classifiers import FeedForward
from leakgrid.training.stacked import fit_many
from leakgrid.utils.error_scale import fit_error_scale, on_error_scale
from leakgrid.utils.errors import InputError
from leakgrid.utils.meter import Meter
from leakgrid.utils.seeds import derive, generator, seeded
from leakgrid.utils.subsets import halves, numbered, subset

MOST_MEMBERS_PER_NON_MEMBER = 4
"""With more, a member would be left out of too few references to show what the model says without it."""
WIDTH, RATE = 96, 3e-3
EPOCHS, BATCH, MOST_STEPS = 25, 128, 500


class Design:
    """Which rows the references train on: some of the attacked ones, and all the other members."""

    def __init__(self, data: GivenData, trained_on: int | None, seed: int) -> None:
        self._seed, most = seed, MOST_MEMBERS_PER_NON_MEMBER
        people, places = numbered(len(data.members), data.persons)
        members = torch.zeros(people, dtype=torch.bool).scatter_(0, places, data.members)
        turn = torch.randperm(int(members.sum()), generator=generator(seed, "contested"))
        kept = torch.ones_like(members).masked_scatter_(members, turn < most * (~members).sum())
        self.attacked_rows = attacked = kept[places].nonzero()[:, 0]
        # A reference gets all of a person's rows, or none.
        self._people = numbered(len(attacked), None if data.persons is None else data.persons[attacked])

        all_members = np.flatnonzero(data.all_rows.members if data.all_rows else data.members)
        self._asked, self._always = data.asked, np.setdiff1d(all_members, data.asked[attacked])
        wanted = trained_on - len(self._always) if trained_on else int(data.members[attacked].sum())
        self._size = min(wanted, len(attacked) * most // (most + 1))
        self.rows_each = len(self._always) + self._size

    def included(self, number: int) -> Tensor:
        people, places = self._people
        return subset(people, round(self._size * people / len(places)), number, self._seed)[places]

    def rows(self, number: int) -> np.ndarray:
        """Among all rows. Shuffled, because the members come first and a model may depend on the order."""
        rows = np.concatenate([self._asked[self.attacked_rows[self.included(number)]], self._always])
        return np.random.default_rng(derive(self._seed, "order", number)).permutation(rows)


@dataclass(eq=False)
class Retraining:
    """The user's way to train a model. It travels to workers."""

    train: Train
    identity: str
    takes_tensors: bool
    trained_on: int | None
    adapting: Callable[[Any], Any] | None = None
    keeps_models: bool = False
    """Set when some attack will ask the references about rows that it makes up."""

    def fit(self, data: GivenData, number: int, seed: int) -> Adapter:
        assert data.all_rows is not None
        part = data.all_rows[Design(data, self.trained_on, seed).rows(number)]
        own_seed = derive(seed, "reference", number)
        with user_code("training a reference model"):
            trained = trained_by(self.train, part.inputs, part.labels, self.takes_tensors, own_seed)
        trained, kind = self.adapting(trained) if self.adapting else trained, data.predictions.kind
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
    """The user's training may draw from any global generator, so each is seeded, and put back afterwards."""
    given = [_as_tensor(values) if takes_tensors else values for values in (inputs, labels)]
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed):
            trained = train(*given)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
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


def _as_tensor(values: Any) -> Any:
    holds_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return torch.from_numpy(values) if holds_numbers else values


def generic_references(count: int, seed: int, context: Context) -> Artifact:
    """Small networks learn which rows are hard. A model that is sure of such a row has probably seen it."""
    data = context.data
    assert isinstance(data, GivenData)
    labels = taught = data.candidates.labels
    if data.task == "regression":
        scale = fit_error_scale(labels.median(0).values.expand_as(labels), labels)
        labels = on_error_scale(labels, scale)
        taught = ((labels - labels.mean(0)) / labels.std(0)).float()
    rows = Rows(data.features, taught).to(context.device)
    included = halves(len(rows), count, seed, persons=data.persons)
    features, classes = rows.inputs.shape[1], len(data.classes)
    with seeded(seed, "stand-ins"):
        layers = [(nn.Linear(features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, classes)) for _ in included]
    networks = [FeedForward(*each).to(context.device) for each in layers]
    half = len(rows) // 2
    batch = max(BATCH, min(2 * BATCH, half * EPOCHS // MOST_STEPS))
    epochs = max(1, min(EPOCHS, MOST_STEPS // math.ceil(half / batch)))
    subsets = [mask.nonzero()[:, 0] for mask in included]
    seeds = [derive(seed, "stand-in", number) for number in range(count)]
    fit_many(networks, rows, subsets, Recipe(epochs, batch, RATE, schedule="cosine"), seeds)
    outputs = torch.stack([in_batches(network.eval(), rows.inputs).double().cpu() for network in networks])
    if data.task == "regression":
        tables = scale * (outputs.clamp(-50, 50) * labels.std(0) + labels.mean(0)).sinh()
    else:
        tables = outputs.sigmoid() if data.task == "multi-label" else outputs.softmax(2)
    return Artifact({"probabilities": tables, "included": included})
