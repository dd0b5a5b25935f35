"""What every finished model offers, whatever the way of asking it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.models.adapters.signature import InputSpec
from leakgrid.models.inspection.columns import Column
from leakgrid.models.options import Options
from leakgrid.models.outputs.answers import Answers, Kind
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.models.outputs.replies import as_answers, by_label
from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Examples, Inputs, ReadOptions, take
from leakgrid.readers.names import column_key
from leakgrid.utils.meter import Meter

Train = Callable[[Any, Any], Any]
"""From inputs and labels to a fresh model, trained as the audited one was."""


class Adapter(ABC):
    """A user's model. Only `ask` is required; the rest says what else can be seen of it."""

    description: ClassVar[str]
    free: ClassVar[bool] = False
    """Asking surely costs nothing but time, so attacks may make up rows without being told to."""
    takes_sparse: ClassVar[bool] = False
    name: str
    kind: Kind | None = None
    """What it gives, where that is known."""
    batch_size: int | None = None
    batch_factor: ClassVar[int] = 1
    """How many usual batches it gets at once, where each call is dear and rows are not."""
    specs: Sequence[InputSpec] = ()
    """Its inputs, where it declares them."""
    columns: Sequence[str] | None = None
    """Those of a table that it reads, where it names them."""
    output: str | None = None
    """Which of several named outputs holds the scores, where the user says so."""
    classes: Sequence[str] = ()
    """Those of its training rows, in the order of scores that it does not name."""
    targets = 1
    """How many labels a row has."""

    @property
    def concurrency(self) -> int:
        """How many batches it may be asked about at a time."""
        return 1

    @abstractmethod
    def ask(self, inputs: Inputs, meter: Meter) -> Answers:
        """Charge the meter for every row before the model sees it."""

    def reading(self, usual: ReadOptions, options: Options) -> ReadOptions:
        """How its rows are read. Options that it cannot use are refused."""
        options.refuse(("base", "text", "window"), "the model is no Hugging Face folder, name or pipeline")
        return usual

    def taken(self, sides: list[Examples]) -> list[Examples] | None:
        """The members and the non-members as it takes them, if it prepares its rows itself."""
        return None

    def adapting(self) -> Callable[[Any], Any] | None:
        """What makes a model of whatever the user's `train` returns, where that needs parts of this one."""
        return None

    def answers_in(self, reply: Any, rows: int) -> Answers:
        reply = by_label(reply, rows) if self.targets > 1 else reply
        answers = as_answers(reply, rows, self.output, len(self.classes) or self.targets)
        return replace(answers, trained=self.classes)

    def declare(self, specs: Sequence[InputSpec]) -> None:
        self.specs, self.columns = (specs, [spec.name for spec in specs] if len(specs) > 1 else None)

    def declares_text(self, column: str) -> bool:
        fed = (s for s in self.specs if len(self.specs) == 1 or column_key(s.name) == column_key(column))
        return any(spec.dtype == object for spec in fed)

    def shows_types(self) -> bool:
        """Whether it surely takes numbers in the columns that are neither declared as text nor known."""
        return self.free or bool(self.specs)

    def known_columns(self) -> dict[str, Column]:
        """Those whose values it learnt, which a file does not describe."""
        return {}

    def trainer(self, classes: Sequence[str]) -> Train | None:
        """For a model that knows how it was trained. No `classes` are given unless it chooses one of them."""
        return None

    def content(self) -> Any:
        """What decides all its answers, for `fingerprint`. None where that cannot be seen."""
        return None

    def stored_rows(self, members: Inputs) -> str | None:
        """How it holds its training rows, if it does, as in "its 312 support vectors are training rows"."""
        return None

    def readable_objects(self) -> Any:
        """What whoever gets its file can read."""
        return None

    def leaf_sizes(self, members: Inputs) -> np.ndarray | None:
        """How many training rows each leaf of its trees holds, if it has trees."""
        return None

    def training_size(self) -> float | None:
        """A count that grows with its training rows, where it kept one. Compare it with its references'."""
        return None

    def has_gradients(self, predictions: Predictions) -> bool:
        return False

    def logits_network(self, prepare: Callable[[Tensor], Tensor], kind: Kind) -> nn.Module:
        """For a model that `has_gradients`: a copy that gives logits for the rows that `prepare` makes."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Free whatever was opened."""


class Local(Adapter):
    """A model in this process."""

    advice = ""
    """Follows the message if it fails."""

    @abstractmethod
    def answer(self, inputs: Inputs) -> Answers: ...

    def ask(self, inputs: Inputs, meter: Meter) -> Answers:
        meter.charge(inputs.shape[0])
        with user_code(f"asking {self.name}", self.advice), torch.no_grad():
            try:
                return self.answer(inputs)
            except Exception:
                if inputs.shape[0] == 1:  # A squeeze() inside it may lose the axis of a single row.
                    with suppress(Exception):
                        return self.answer(take(inputs, np.zeros(2, int)))[np.arange(1)]
                raise
