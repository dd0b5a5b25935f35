"""Ask a model about rows: in batches, within the budget, and never for what its cache holds."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from leakgrid.models.adapters.adapter import Adapter
from leakgrid.models.answer_cache import AnswerCache, row_keys
from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.arrays import is_sparse
from leakgrid.readers.examples import Inputs, take
from leakgrid.utils.errors import BudgetExceeded
from leakgrid.utils.meter import Meter

UNLIMITED = 2**62
BATCH_VALUES, MOST_BATCH_ROWS = 2**20, 8192
CHECKED_SCORES, CHECKED_LABELS = 16, 300
"""Rows asked again, to see that a server still holds the same model. Two models often give the same label."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class BatchedQueries:
    model: Adapter
    meter: Meter
    cache: AnswerCache | None = None
    answered: int = 0
    """Rows that were sent and answered. The meter also counts those of failed requests."""

    def answers(self, inputs: Inputs, partly: bool = False) -> Answers:
        """`partly`: if retries use up the budget, give the answers to the first rows."""
        if self.cache is None:
            return Answers.joined(list(self._batches(inputs, partly)))
        keys = row_keys(inputs)
        if self.cache.unchecked and (stored := np.flatnonzero(self.cache.holds(keys))).size:
            self._check(self.cache, take(inputs, stored), keys[stored])
        lacking = np.flatnonzero(~self.cache.holds(keys))
        for batch in self._batches(take(inputs, lacking), partly):
            self.cache.add(keys[lacking[: len(batch)]], batch)
            self.cache.save()
            lacking = lacking[len(batch) :]
        answers = self.cache.answers(keys[: lacking[0] if lacking.size else None])
        return replace(answers, trained=self.model.classes)

    def _batches(self, inputs: Inputs, partly: bool) -> Iterator[Answers]:
        count, start = inputs.shape[0], 0
        width = 1 if is_sparse(inputs) and self.model.takes_sparse else max(1, prod(inputs.shape[1:]))
        usual = min(MOST_BATCH_ROWS, max(1, BATCH_VALUES // width))
        size = self.model.batch_size or usual * self.model.batch_factor
        with tqdm(total=count, desc="Asking", unit="row", delay=2, leave=False, disable=None) as progress:
            while start < count:
                rows = min(size, self.meter.remaining or size) if partly else size
                # Near the end of the budget they go singly, so that a retry cannot starve an earlier batch.
                together = min(self.model.concurrency, max(1, self.meter.remaining // (4 * rows)))
                batches = [take(inputs, slice(n, n + rows)) for n in range(start, count, rows)[:together]]
                try:
                    for batch in self._ask_concurrently(batches):
                        start, self.answered = start + rows, self.answered + len(batch)
                        progress.update(len(batch))
                        yield batch
                except BudgetExceeded:
                    if partly and start:
                        return
                    raise

    def _ask_concurrently(self, batches: list[Inputs]) -> Iterator[Answers]:
        if len(batches) == 1:  # In this thread, whose settings a local model may depend on.
            yield self.model.ask(batches[0], self.meter)
            return
        with ThreadPoolExecutor(len(batches)) as pool:
            yield from pool.map(lambda batch: self.model.ask(batch, self.meter), batches)

    def _check(self, cache: AnswerCache, inputs: Inputs, keys: np.ndarray) -> None:
        """Ask again about rows with all kinds of answers, and forget the cache if one has changed."""
        stored = cache.answers(keys)
        rows = np.random.default_rng().permutation(len(keys))
        values = pd.DataFrame(stored.values[rows])
        rows = rows[values.groupby(list(values), dropna=False).cumcount().to_numpy().argsort(kind="stable")]
        rows = rows[: CHECKED_LABELS if stored.are_labels() else CHECKED_SCORES]
        fresh = Answers.joined(list(self._batches(take(inputs, rows), partly=False)))
        if not stored[rows].agree(fresh):
            log.warning("%s answers otherwise than it did, so it is asked afresh.", self.model.name)
            cache.clear()
            cache.add(keys[rows], fresh)
        cache.unchecked = False
