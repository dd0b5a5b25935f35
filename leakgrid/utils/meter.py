"""The count of an attack's queries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from leakgrid.utils.errors import BudgetExceeded


class Meter:
    """Counts queries against a hard budget."""

    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0

    @property
    def remaining(self) -> int:
        return self.budget - self.used

    def charge(self, queries: int) -> None:
        """Call before the model sees the queries."""
        if queries > self.remaining:
            raise BudgetExceeded(f"{queries} more queries would pass the budget of {self.budget}")
        self.used += queries

    @contextmanager
    def recording(self) -> Iterator[Callable[[], None]]:
        """For a CUDA graph: queries in here are recorded, not sent. Yields what each replay must call."""
        start, recorded = self.used, 0
        try:
            yield lambda: self.charge(recorded)
        finally:
            recorded, self.used = self.used - start, start
