"""Ask a model about rows: in batches, within the budget, and never for what its journal holds."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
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
from leakgrid.readers.names import quoted

UNLIMITED = 2**62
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
        return self.journal.answers(keys[: lacking[0] if lacking.size else None])

    def _batches(self, inputs: Inputs, partly: bool) -> Iterator[Answers]:
        count, start = inputs.shape[0], 0
        size = self.model.batch_size or min(
            MOST_BATCH_ROWS, max(1, BATCH_VALUES // max(1, prod(inputs.shape[1:])))
        )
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
    try:
        answers = asker.answers(everyone[order].inputs, partly=True)
    except BudgetExceeded:
        raise InputError(spent) from None
    if len(answers) < 2:
        raise InputError(spent)
    asked = order[: len(answers)]
    candidates, answers = everyone[np.sort(asked)], answers[asked.argsort()]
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
    logits = answers.logits(kind, probabilities)
    return Predictions(
        probabilities, labels, candidates.members, classes, kind, candidates.where, logits, facts
    ), np.sort(asked)


def _asking_order(members: np.ndarray, seed: int) -> np.ndarray:
    """Random, with both sides alike in number for as long as they last: any start of it is a fair sample."""
    order = np.random.default_rng(derive(seed, "asking")).permutation(len(members))
    inside = members[order]
    turn = np.where(inside, inside.cumsum(), (~inside).cumsum())
    return order[turn.argsort(kind="stable")]
