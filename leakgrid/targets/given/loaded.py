"""A given model, opened once for all the cells of a run: its rows read, and its answers for them known.

Stages are keyed by those answers. So a model that has changed is never served from the store, even when
nothing else could show the change.
"""

import hashlib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np

from leakgrid.core.notice import Notice
from leakgrid.models.adapters.adapter import Adapter, Local
from leakgrid.models.answer_cache import AnswerCache
from leakgrid.models.inputs import as_accepted, read_candidates
from leakgrid.models.inspection.stored_values import stored_values
from leakgrid.models.loading import holds_predictions, is_url, open_model
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.predictions_file import read_predictions
from leakgrid.models.querying import UNLIMITED, BatchedQueries
from leakgrid.models.retraining import training_of
from leakgrid.models.scoring import as_trained, predictions_of
from leakgrid.readers.candidates import Candidates, holds_tensors
from leakgrid.readers.examples import Inputs, take
from leakgrid.readers.groups import INPUTS, as_table, cells_named, grouping
from leakgrid.targets.given.references import Retraining
from leakgrid.targets.given.rows import GivenData
from leakgrid.targets.given.target import Given
from leakgrid.targets.given.tuning import tuned
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import fingerprint, unique
from leakgrid.utils.meter import Meter


class LoadedModel(ExitStack):
    """Nothing is sent to the model until `data` is read."""

    def __init__(self, given: Given, seed: int, store: Path, device: str, reuse_answers: bool = True) -> None:
        super().__init__()
        self.given, self.options, self._seed, self._store = given, given.options, seed, store
        self.model: Adapter | None = None
        self.all_rows: Candidates | None = None
        self.retried_rows = self.spare_rows = 0
        self.planned_rows = 0
        """Rows that the cells planned so far may make up."""
        self._answer_caches: dict[str, AnswerCache] = {}
        source, options = given.source.value, given.options
        if given.tried.value is not None:
            self.model, self._train, self.all_rows = tuned(given, seed)
        elif holds_predictions(source):
            if any(each.value is not None for each in (given.members, given.non_members, given.train)):
                raise InputError("a table of predictions takes no --members or --train")
            because = "a table of predictions holds its answers already, and no model to ask"
            options.refuse_all_but(PredictionOptions.model_fields, because)
            if options.release == "model":
                because = "a table of predictions shows nothing of what the model's file holds"
                options.refuse(("release",), because)
            return
        else:
            sides = given.sides()
            self.model = open_model(source, self.options, holds_tensors(sides[0]), device)
            self.callback(self.model.close)
            self._train = training_of(self.model, given.train.value, self.options)
            self.all_rows = read_candidates(self.model, *sides, self.options)
        for column in self.options.sensitive:
            self.count_values(column)
        if (options.trained_on or UNLIMITED) < (members := self.all_rows.members.sum()):
            raise InputError(f"--trained-on is {options.trained_on:,}, but there are {members:,} members")
        key = is_url(source) and repr((source, self.options.outputs, self.options.output_name))
        answer_cache = self.answer_cache(key, reuse_answers) if key else None
        self.queries = BatchedQueries(self.model, Meter(self.options.budget or UNLIMITED), answer_cache)

    @cached_property
    def data(self) -> GivenData:
        if self.all_rows is None:
            predictions = read_predictions(self.given.source.value, self.options)
            return GivenData.of(predictions, None, np.arange(len(predictions)))
        self.all_rows = as_accepted(self.queries, self.all_rows, self.options)
        predictions, asked = predictions_of(self.queries, self.all_rows, self.options, self._seed)
        self.all_rows = as_trained(self.all_rows, predictions)
        self.retried_rows = self.queries.meter.used - self.queries.answered
        self.spare_rows = min(self.queries.meter.remaining, self.queries.meter.budget - len(asked))
        return GivenData.of(predictions, self.all_rows, asked)

    @cached_property
    def answers_digest(self) -> str:
        predictions = self.data.predictions
        return fingerprint((predictions.kind, predictions.probabilities, predictions.logits))

    @cached_property
    def content_digest(self) -> str:
        """For attacks that make up rows, since a changed model may differ on those alone."""
        content = self.model and self.model.content()
        return (
            unique() if self.model and content is None else fingerprint((content, self.options.output_name))
        )

    @cached_property
    def recipe(self) -> Retraining | None:
        if self.model is None:
            return None
        # The user's function may read what no hash can see, but then its model will have changed too.
        classes = self.data.classes if self.data.predictions.are_classes else ()
        own, clones = self._train, self.model.trainer(classes)
        if not (train := own or clones):
            return None
        tensors = holds_tensors(self.given.members.value)
        identity = fingerprint((train, own and self.answers_digest, self.data.predictions.kind, tensors))
        return Retraining(train, identity, tensors, self.options.trained_on, self.model.adapting())

    @property
    def released(self) -> Adapter | None:
        """The model, if others will get its file."""
        return self.model if isinstance(self.model, Local) and self.options.release != "answers" else None

    @cached_property
    def leaf_sizes(self) -> np.ndarray | None:
        return self.released.leaf_sizes(self._members()) if self.released else None

    @cached_property
    def stored_rows(self) -> Notice | None:
        """How the model holds its training rows, if it does and it is what is released."""
        if (model := self.released) is None or self.all_rows is None:
            return None
        how = model.stored_rows(self._members()) or stored_values(model.readable_objects(), self.all_rows)
        wording = "the model holds its members: {how}; if nobody gets it, give --release answers"
        return Notice("stored rows", wording, how=how) if how else None

    def count_values(self, column: str) -> int:
        """Of an input that is to be inferred."""
        if self.all_rows is None:
            return 2
        cells = cells_named(as_table(self.all_rows.inputs, INPUTS), column, INPUTS)
        grouping(column, cells)  # Refuses a column that tells nobody apart.
        return cells.nunique(dropna=False)

    def _members(self) -> Inputs:
        assert self.all_rows is not None
        return take(self.all_rows.inputs, np.flatnonzero(self.all_rows.members))

    def answer_cache(self, key: str, reuse: bool = True) -> AnswerCache:
        if key not in self._answer_caches:
            folder = self._store / f"answers-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
            self._answer_caches[key] = AnswerCache(folder, reuse)
            self.callback(self._answer_caches[key].save)
        return self._answer_caches[key]
