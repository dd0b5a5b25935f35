"""Copies among the rows that the model got, which the sampler's indices do not show."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

VALUES, MOST_ROWS = 128, 500_000
"""A row is known by so many of its values, and so many rows are remembered."""
FEWEST_ROWS, TRIED_ROWS, UNLIKELY = 50, 30, 24


class Copies:
    def __init__(self) -> None:
        self._loaded, self._used, self._at_once = Counter[bytes](), Counter[bytes](), Counter[bytes]()
        self.fed: list[bytes] | None = None
        """The rows of the last forward pass, until a backward pass takes them."""

    def load(self, batch: Any) -> None:
        self._loaded.update(self._rows(batch))

    def feed(self, batch: Any) -> None:
        self.fed = self._rows(batch)

    def use(self, rows: list[bytes]) -> None:
        """Count the rows of one step."""
        self._used.update(rows)
        for row, count in Counter(rows).items():
            self._at_once[row] = max(count, self._at_once[row])

    def _rows(self, batch: Any) -> list[bytes]:
        tensors = [each for each in tree_leaves(batch) if isinstance(each, Tensor) and each.ndim]
        widest = max(tensors, key=Tensor.numel, default=None)
        if widest is None or not widest.numel() or len(self._loaded) + len(self._used) > MOST_ROWS:
            return []
        values = widest.detach().to_dense().reshape(len(widest), -1)
        some = values[:, :: -(-values.shape[1] // VALUES)].real.float().cpu().numpy()
        return [row.tobytes().ljust(4 * VALUES, b"\0") for row in some]

    def unexplained(self, most_uses: int, most_copies: int) -> str | None:
        """Why the rows hold more copies than the sampler's indices do, if they seem to."""
        if self._used.keys() <= self._loaded.keys() and self._used - self._loaded:
            return "the model got some rows more often than the loader gave them"
        if len(self._used) < FEWEST_ROWS:
            return None
        rows = np.frombuffer(b"".join(self._used), np.int32).reshape(-1, VALUES)
        copies = np.array([max(self._at_once[row], n / max(most_uses, 1)) for row, n in self._used.items()])
        for row in np.argsort(-copies)[:TRIED_ROWS]:
            # Where people's rows are equal by chance, others are nearly equal, and about as common. So each
            # other row is scored by the rarity of the values that it lacks, and by how much rarer it is.
            differs = rows != rows[row]
            rarity = -np.log1p(-differs.mean(0)) * (rows[row] != 0)  # Zero often stands for no value.
            scores = differs @ rarity * np.log2(1 + (copies[row] - 1) / copies)
            if copies[row] > most_copies and np.delete(scores, row).min() > UNLIKELY:
                return "the model got equal rows too often for chance, as when rows are oversampled"
        return None
