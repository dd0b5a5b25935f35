"""Members and non-members with a model's answers for them: what every audit starts from."""

from dataclasses import dataclass, field

import numpy as np

from leakgrid.models.outputs import Kind, Where


@dataclass(frozen=True, eq=False)
class Predictions:
    probabilities: np.ndarray
    labels: np.ndarray
    """Each row's place in `classes`."""
    members: np.ndarray
    classes: tuple[str, ...]
    kind: Kind
    """What the model gave."""
    where: Where
    logits: np.ndarray | None = None
    """As the model gave them, if it did. Their level is lost in the probabilities."""
    facts: dict[str, str] = field(default_factory=dict)
    """How the input was understood, for the report."""
    top_only: bool = False
    """The model gave one label and its probability."""
    doubt: str | None = None
    """Why the rows or the answers may have been misread. It blocks a pass."""

    def __len__(self) -> int:
        return len(self.labels)
