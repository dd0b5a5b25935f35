"""Which rows each step of a loop trained on, from the batches that its sampler gave."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset


@dataclass(eq=False)
class Epoch:
    """One pass over the sampler."""

    waiting: list[tuple[np.ndarray, float]] = field(default_factory=list)
    """The batches that no step has used, each with the sampler's rate."""
    trained: bool = False
    finished: bool = False


class Draws:
    def __init__(self, dataset: Any) -> None:
        self._rows = np.unique(_rows_of(dataset, {}), return_inverse=True)[1]
        self._epochs: list[Epoch] = []
        self.sizes: list[int] = []
        self.uses = np.zeros(len(self._rows), np.int64)
        self.mu_squared = np.zeros(len(self._rows))
        self.skipped = False
        self.copies = int(np.bincount(self._rows).max())

    def through(self, batches: Iterable[Any], sampler: Any = None) -> Iterator[Any]:
        epoch = Epoch()
        try:
            for batch in batches:
                epoch.waiting.append((np.array(batch, np.int64), float(getattr(sampler, "sample_rate", 1))))
                self._epochs = [epoch, *(each for each in self._epochs if each is not epoch and each.waiting)]
                self.sizes.append(len(batch))
                yield batch
        finally:
            epoch.finished = True

    def use(self, parts: Sequence[int], mu: float) -> float:
        """Count a step, from the sizes of its backward passes and what one row's gradient costs in it.

        Gives its rate of sampling, or NaN if its rows are no unused batches of the sampler's.
        """
        whole = self._take(sum(parts))
        taken = [whole] if whole else [batch for rows in parts if (batch := self._take(rows))]
        if not whole and (not taken or len(taken) < len(parts)):
            return np.nan
        places = np.concatenate([places for places, _ in taken])
        np.add.at(self.uses, places, 1)
        rows, copies = np.unique(self._rows[places], return_counts=True)
        self.mu_squared[rows] += (copies * mu) ** 2
        self.copies = int(copies.max(initial=self.copies))
        return sum(rate for _, rate in taken)

    def _take(self, rows: int) -> tuple[np.ndarray, float] | None:
        """Workers draw ahead of the loop, so it is the oldest of that size in the latest pass."""
        for epoch in self._epochs:
            for place, (batch, _) in enumerate(epoch.waiting):
                if len(batch) == rows:
                    epoch.trained = True
                    self.skipped |= any(len(earlier) for earlier, _ in epoch.waiting[:place])
                    if not epoch.finished:  # Passes that ended with no step were evaluations.
                        self._epochs = [each for each in self._epochs if each.trained or not each.finished]
                    return epoch.waiting.pop(place)
        return None


def _rows_of(dataset: Any, numbers: dict[int, np.ndarray]) -> np.ndarray:
    """A number for the row at each place. Oversampling puts one row at several."""
    if isinstance(dataset, Subset):
        return _rows_of(dataset.dataset, numbers)[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_rows_of(part, numbers) for part in dataset.datasets])
    if id(dataset) not in numbers:
        numbers[id(dataset)] = sum(map(len, numbers.values())) + np.arange(len(dataset))
    return numbers[id(dataset)]
