"""Ask a model about the members and non-members, within the budget."""

import logging
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from leakgrid.benchmark.auditing.options import Options
from leakgrid.core.errors import BudgetExceeded, InputError
from leakgrid.core.meter import Meter
from leakgrid.core.oracle import Predict
from leakgrid.core.seeds import derive
from leakgrid.models.models import Model
from leakgrid.models.outputs import Answers, Kind, label_codes
from leakgrid.models.scored import Scored
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.examples import Inputs
from leakgrid.readers.names import quoted

UNLIMITED = 2**62
BATCH_VALUES, MOST_BATCH_ROWS = 2**20, 8192

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Witness:
    """A model whose kind of outputs and classes are settled."""

    model: Model
    meter: Meter
    kind: Kind
    classes: tuple[str, ...]

    def predictor(self, like: np.ndarray) -> Predict:
        """For rows that an attack makes up. They are sent in the type of the user's own."""

        def predict(rows: Tensor) -> Tensor:
            values = rows.numpy(force=True)
            if like.dtype.kind in "iu":
                values = values.round().clip(np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
            answers = answers_of(self.model, values.astype(like.dtype), self.meter)
            return torch.from_numpy(answers.converted(self.kind, self.classes, lambda _: "a made-up row"))

        return predict


def question(model: Model, everyone: Candidates, options: Options) -> tuple[Scored, Candidates, Witness]:
    """Also gives the candidates that the budget covered."""
    meter = Meter(options.budget or UNLIMITED)
    order = _asking_order(everyone.members, options.seed)[: meter.budget]
    try:
        answers = answers_of(model, everyone[order].inputs, meter, partly=True)
    except BudgetExceeded:
        raise InputError(f"the budget of {meter.budget:,} rows was spent on requests that failed") from None
    asked = order[: len(answers.values)]
    candidates = everyone[np.sort(asked)]
    if len(candidates) < 2:
        raise InputError(f"the budget of {meter.budget:,} rows was spent on requests that failed")
    answers = replace(answers, values=answers.values[asked.argsort()])

    kind = options.outputs or model.kind or answers.kind()
    classes = options.classes or answers.class_names(kind, everyone.labels)
    labels = label_codes(candidates.labels, classes, candidates.where)
    probabilities = answers.probabilities(kind, classes, candidates.where)
    facts = {"Model": model.description, "Inputs": candidates.describe(), "Classes": quoted(classes)}
    if len(candidates) < len(everyone):
        facts["Budget"] = f"it covered a random {len(candidates):,} of the {len(everyone):,} rows"
        log.warning(
            "The budget covers a random %s of the %s rows.", f"{len(candidates):,}", f"{len(everyone):,}"
        )
    members, where = candidates.members, candidates.where
    scored = Scored(model.name, probabilities, labels, members, classes, kind, where, meter.used, facts)
    return scored, candidates, Witness(model, meter, kind, classes)


def answers_of(model: Model, inputs: Inputs, meter: Meter, partly: bool = False) -> Answers:
    """`partly`: if retries use up the budget, give the answers so far."""
    size = model.batch_size or min(MOST_BATCH_ROWS, max(1, BATCH_VALUES // max(1, prod(inputs.shape[1:]))))
    parts: list[Answers] = []
    with tqdm(total=len(inputs), desc="Asking", unit="row", delay=2, leave=False, disable=None) as progress:
        start = 0
        while start < len(inputs):
            rows = min(size, meter.remaining or size) if partly else size
            try:
                parts.append(model.ask(inputs[start : start + rows], meter))
            except BudgetExceeded:
                if not (partly and parts):
                    raise
                break
            start += rows
            progress.update(len(parts[-1].values))
    first = parts[0]
    if any(part.values.shape[1] != first.values.shape[1] for part in parts):
        raise InputError(f"{model.name} gives another number of scores from one batch to the next")
    return Answers(np.concatenate([part.in_order(first.classes) for part in parts]), first.classes)


def _asking_order(members: np.ndarray, seed: int) -> np.ndarray:
    """Random, with both sides alike in number for as long as they last: any start of it is a fair sample."""
    order = np.random.default_rng(derive(seed, "asking")).permutation(len(members))
    inside = members[order]
    turn = np.where(inside, inside.cumsum(), (~inside).cumsum())
    return order[turn.argsort(kind="stable")]
