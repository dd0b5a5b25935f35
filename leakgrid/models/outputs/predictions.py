"""Members and non-members with a model's answers for them: what every audit starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from leakgrid.core.data import Grouping
from leakgrid.core.notice import Notice
from leakgrid.models.outputs.answers import Kind, Where


@dataclass(frozen=True, eq=False)
class Predictions:
    probabilities: np.ndarray
    """A regressor's values stand in their place."""
    labels: np.ndarray
    """Each row's place in `classes`. Or a column for each of them: floats to predict, or booleans."""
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
    warning: Notice | None = None
    """Why the rows or the answers may have been misread. It blocks a pass."""
    places: Sequence[object] | np.ndarray = ()
    groups: Sequence[Grouping] = ()
    unread: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The other columns of a table of predictions."""
    persons: np.ndarray | None = None
    """A code for each row's person, the same on both sides. A budget's sample keeps the codes of all."""

    @property
    def are_classes(self) -> bool:
        return self.labels.ndim == 1

    def __len__(self) -> int:
        return len(self.labels)
