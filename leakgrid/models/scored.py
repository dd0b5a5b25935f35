"""Members and non-members with a model's probabilities for them: what every audit starts from."""

from dataclasses import dataclass, field

import numpy as np

from leakgrid.models.outputs import Kind, Where


@dataclass(frozen=True, eq=False)
class Scored:
    name: str
    probabilities: np.ndarray
    labels: np.ndarray
    """Each row's place in `classes`."""
    members: np.ndarray
    classes: tuple[str, ...]
    kind: Kind
    """What the model gave."""
    where: Where
    queries: int
    facts: dict[str, str] = field(default_factory=dict)
    """How the input was understood, for the report."""

    def __len__(self) -> int:
        return len(self.labels)

    def credit(self, probabilities: np.ndarray | None = None) -> np.ndarray:
        """Each row's share of a right answer, so that a tie favours no class."""
        scores = self.probabilities if probabilities is None else probabilities
        winners = scores == scores.max(1, keepdims=True)
        return winners[np.arange(len(self)), self.labels] / winners.sum(1)
