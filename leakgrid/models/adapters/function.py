"""Any callable as a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from leakgrid.models.adapters.adapter import Local
from leakgrid.models.inspection.columns import Column, fitted_columns
from leakgrid.models.inspection.leaves import leaf_sizes
from leakgrid.models.inspection.stored_rows import stored_rows
from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.examples import Inputs


class Function(Local):
    description = "a Python callable"
    takes_sparse = True

    def __init__(self, function: Callable[[Any], Any], takes_tensors: bool) -> None:
        self._function, self._takes_tensors = function, takes_tensors
        self.name = getattr(function, "__name__", type(function).__name__).strip("<>")

    def answer(self, inputs: Inputs) -> Answers:
        # A copy, because a function may change its argument in place.
        given = torch.tensor(np.asarray(inputs)) if self._takes_tensors else inputs.copy()
        return self.answers_in(self._function(given), inputs.shape[0])

    def known_columns(self) -> dict[str, Column]:
        """Text alone: the function may well make its own categories of it."""
        return {name: Column(column.levels) for name, column in fitted_columns(self._function).items()}

    def readable_objects(self) -> Any:
        return self._function

    def stored_rows(self, members: Inputs) -> str | None:
        return stored_rows(self._function, members)

    def leaf_sizes(self, members: Inputs) -> np.ndarray | None:
        return leaf_sizes(self._function, members, self.answer)
