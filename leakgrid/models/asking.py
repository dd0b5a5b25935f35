"""Ask a model about rows: in batches, within the budget, and never for what its journal holds."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from leakgrid.core.errors import BudgetExceeded, InputError
from leakgrid.core.meter import Meter
from leakgrid.core.seeds import derive
from leakgrid.models.adapter import Adapter
from leakgrid.models.journal import Journal, row_keys
from leakgrid.models.options import Options
from leakgrid.models.outputs import Answers, label_codes
from leakgrid.models.scored import Predictions
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.examples import Inputs, take
from leakgrid.readers.names import classes_of, codes_of, find, quoted
from leakgrid.readers.sparse import is_sparse

UNLIMITED = 2**62
RARE = 0.1
BATCH_VALUES, MOST_BATCH_ROWS = 2**20, 8192
CHECKED_SCORES, CHECKED_LABELS = 16, 300
"""Rows asked again, to see that a server still holds the same model. Two models often give the same label."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Asker:
    model: Adapter
    meter: Meter
    journal: Journal | None = None
    answered: int = 0
    """Rows that were sent and answered. The meter also counts those of failed requests."""

    def answers(self, inputs: Inputs, partly: bool = False) -> Answers:
        """`partly`: if retries use up the budget, give the answers to the first rows."""
        if self.journal is None:
            return Answers.joined(list(self._batches(inputs, partly)))
        keys = row_keys(inputs)
        if self.journal.unchecked and (stored := np.flatnonzero(self.journal.holds(keys))).size:
            self._check(self.journal, take(inputs, stored), keys[stored])
        lacking = np.flatnonzero(~self.journal.holds(keys))
        for batch in self._batches(take(inputs, lacking), partly):
            self.journal.add(keys[lacking[: len(batch)]], batch)
            self.journal.save()
            lacking = lacking[len(batch) :]
        answers = self.journal.answers(keys[: lacking[0] if lacking.size else None])
        return replace(answers, trained=self.model.classes)

    def _batches(self, inputs: Inputs, partly: bool) -> Iterator[Answers]:
        count, start = inputs.shape[0], 0
        width = 1 if is_sparse(inputs) and self.model.takes_sparse else max(1, prod(inputs.shape[1:]))
        size = self.model.batch_size or min(MOST_BATCH_ROWS, max(1, BATCH_VALUES // width))
        with tqdm(total=count, desc="Asking", unit="row", delay=2, leave=False, disable=None) as progress:
            while start < count:
                rows = min(size, self.meter.remaining or size) if partly else size
                try:
                    batch = self.model.ask(take(inputs, slice(start, start + rows)), self.meter)
                except BudgetExceeded:
                    if partly and start:
                        return
                    raise
                start, self.answered = start + rows, self.answered + len(batch)
                progress.update(len(batch))
                yield batch

    def _check(self, journal: Journal, inputs: Inputs, keys: np.ndarray) -> None:
        """Ask again about rows with all kinds of answers, and forget the journal if one has changed."""
        stored = journal.answers(keys)
        rows = np.random.default_rng().permutation(len(keys))
        values = pd.DataFrame(stored.values[rows])
        rows = rows[values.groupby(list(values), dropna=False).cumcount().to_numpy().argsort(kind="stable")]
        rows = rows[: CHECKED_LABELS if stored.are_labels() else CHECKED_SCORES]
        fresh = Answers.joined(list(self._batches(take(inputs, rows), partly=False)))
        if not stored[rows].agree(fresh):
            log.warning("%s answers otherwise than it did, so it is asked afresh.", self.model.name)
            journal.clear()
            journal.add(keys[rows], fresh)
        journal.unchecked = False


def predictions_of(
    asker: Asker, everyone: Candidates, options: Options, seed: int
) -> tuple[Predictions, np.ndarray]:
    """Also gives the places of the candidates that the budget covered."""
    model, spent = asker.model, f"the budget of {asker.meter.budget:,} rows was spent on requests that failed"
    order = _asking_order(everyone.members, seed)[: asker.meter.budget]
    model.classes = trained_classes(
        everyone.labels[everyone.members], options.classes or classes_of(everyone.labels)
    )
    try:
        answers = asker.answers(everyone[order].inputs, partly=True)
    except BudgetExceeded:
        raise InputError(spent) from None
    if len(answers) < 2:
        raise InputError(spent)
    asked = order[: len(answers)]
    candidates, answers = everyone[np.sort(asked)], answers[asked.argsort()]
    kind = options.outputs or model.kind or answers.kind()
    classes = options.classes or _with_unseen(answers.class_names(kind, everyone.labels), everyone)
    if (
        options.classes
        and answers.classes
        and sorted(find(answers.classes, classes)) == [*range(len(classes))]
    ):
        log.warning("The model names its classes, so --classes does not change their order.")
    labels = label_codes(candidates.labels, classes, candidates.where)
    probabilities = answers.probabilities(kind, classes, candidates.where)
    # Calibration on noise can turn probabilities against the labels, but their names leave no misreading.
    if (doubt := answers.contradiction(kind, probabilities, classes)) and not (
        answers.classes and kind == "probabilities"
    ):
        raise InputError(doubt)
    facts = {"Model": model.description, "Inputs": candidates.describe(), "Classes": quoted(classes)}
    if len(candidates) < len(everyone):
        facts["Budget"] = f"it covered a random {len(candidates):,} of the {len(everyone):,} rows"
        log.warning(
            "The budget covers a random %s of the %s rows.", f"{len(candidates):,}", f"{len(everyone):,}"
        )
    logits = answers.logits(kind, probabilities)
    predictions = Predictions(
        probabilities, labels, candidates.members, classes, kind, candidates.where, logits, facts
    )
    top_only = answers.are_confidences(kind, classes)
    return replace(predictions, top_only=top_only, doubt=doubt or _lost_zeros(everyone)), np.sort(asked)


def trained_classes(labels: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Those that some label names, in their order."""
    return [classes[code] for code in np.unique(codes_of(labels, classes)) if code >= 0]


def _with_unseen(classes: tuple[str, ...], everyone: Candidates) -> tuple[str, ...]:
    """A rare class may have missed the training rows. A common one is rather spelt in another way."""
    unseen = (codes_of(everyone.labels, classes) < 0) & ~everyone.members
    return (
        classes + classes_of(everyone.labels[unseen])
        if unseen.sum() <= RARE * (~everyone.members).sum()
        else classes
    )


def _lost_zeros(everyone: Candidates) -> str | None:
    if not (padded := [column for part in everyone.parts for column in part.padded]):
        return None
    return (
        f"the column {padded[0]!r} has leading zeros and was sent as numbers, but the model may take text; "
        "give the rows as Parquet or as a DataFrame, or save the column without the zeros"
    )


def _asking_order(members: np.ndarray, seed: int) -> np.ndarray:
    """Random, with both sides alike in number for as long as they last: any start of it is a fair sample."""
    order = np.random.default_rng(derive(seed, "asking")).permutation(len(members))
    inside = members[order]
    turn = np.where(inside, inside.cumsum(), (~inside).cumsum())
    return order[turn.argsort(kind="stable")]
