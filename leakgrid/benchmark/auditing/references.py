"""Reference models for a finished model: trained as it was, each on a known half of the candidates."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from leakgrid.benchmark.auditing.questioning import UNLIMITED, Witness, answers_of
from leakgrid.benchmark.games.references import halves
from leakgrid.core.errors import InputError
from leakgrid.core.meter import Meter
from leakgrid.core.seeds import derive, seeded
from leakgrid.models.models import Train, in_memory
from leakgrid.models.scored import Scored
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.code import user_code

UNLIKE = 0.1
"""References whose accuracy is this far from the model's, on either side, were trained in another way."""


@dataclass(frozen=True, eq=False)
class References:
    witnesses: list[Witness]
    probabilities: list[np.ndarray]
    included: Tensor

    def doubt(self, scored: Scored) -> str | None:
        """Why an attack that rests on these may miss what is there."""
        included = self.included.numpy()
        credit = np.stack([scored.credit(probabilities) for probabilities in self.probabilities])
        theirs, ours = credit[included].mean(), scored.credit()[scored.members].mean()
        if abs(theirs - ours) > UNLIKE + 1 / np.sqrt(scored.members.sum()):
            return (
                f"the reference models are right on {theirs:.0%} of their training rows, but the model on "
                f"{ours:.0%} of its own: they were not trained alike"
            )
        return None


def train_references(
    train: Train, candidates: Candidates, scored: Scored, count: int, seed: int, tensors: bool
) -> References:
    included, witnesses, tables = halves(len(candidates), count, seed), [], []
    for number, half in enumerate(tqdm(included, "Reference models", delay=2, leave=False, disable=None)):
        # Shuffled, because the members come first and a model may depend on the order.
        rows = np.random.default_rng(derive(seed, "order", number)).permutation(np.flatnonzero(half))
        part = candidates[rows]
        given = [
            torch.from_numpy(values)
            if tensors and isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            else values
            for values in (part.inputs, part.labels)
        ]
        with _all_seeded(derive(seed, "reference", number)), user_code("training a reference model"):
            trained = train(*given)
        if trained is None:
            raise InputError("the function that trains must return its model")
        model = in_memory(trained, "labels" if scored.kind == "labels" else None, tensors)
        answers = answers_of(model, candidates.inputs, meter := Meter(UNLIMITED))
        witnesses.append(witness := Witness(model, meter, model.kind or answers.kind(), scored.classes))
        tables.append(as_served(answers.converted(witness.kind, scored.classes, candidates.where), scored))
        if number == 1 and np.array_equal(tables[0], tables[1]):
            raise InputError(
                "two reference models trained on different rows gave the same answers, "
                "so the training ignores its rows, as that of a frozen or prefit estimator does"
            )
    return References(witnesses, tables, included)


def as_served(probabilities: np.ndarray, scored: Scored) -> np.ndarray:
    """A reference must show no more than the model does."""
    if scored.kind != "labels":
        return probabilities
    return (probabilities.argmax(1)[:, None] == np.arange(len(scored.classes))).astype(np.float64)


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
