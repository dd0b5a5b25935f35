"""Faults of a set-up that would make a leaky model look safe, or a safe one leaky."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, FinishedData
from leakgrid.core.metric import MODEL_FREE_AUC
from leakgrid.core.model import Served, in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.record import CONTROL
from leakgrid.core.target import Target
from leakgrid.gate.duplicates import overlap, repeats
from leakgrid.gate.fit import misordered, no_better_than_chance, off_target
from leakgrid.gate.model_free import model_free_auc, unlike_in_kind
from leakgrid.gate.persons import alike_by_column, on_both_sides, split_by_column
from leakgrid.gate.texts import blind_auc, copies, told_apart
from leakgrid.models.outputs.predictions_file import Predictions
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.encoding import are_documents
from leakgrid.readers.examples import Inputs
from leakgrid.stats.intervals import Interval
from leakgrid.targets.given.loaded_language import TextData
from leakgrid.targets.given.rows import GivenData
from leakgrid.utils.seeds import seeded
from leakgrid.utils.subsets import numbered, random_half

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    warnings: Sequence[Notice | None] = ()
    model_free: Interval | None = None
    """The AUC that the rows give with no model."""

    @property
    def metrics(self) -> dict[str, float]:
        return MODEL_FREE_AUC.columns(self.model_free) if self.model_free else {}


def inspect(cell: Cell, data: Data, about_records: bool, known: dict[Hashable, Setup]) -> Setup:
    """Look at all of a model's rows, whatever sample the attacks get. `known` spares a second look."""
    if cell.training.name == CONTROL or not (about_records or cell.target.finished):
        return Setup()
    key = (cell.target, cell.seed) if cell.target.finished else data.digest
    if key not in known:
        known[key] = _of_finished(cell, data) if isinstance(data, FinishedData) else _of_halves(cell, data)
    return known[key]


def _of_halves(cell: Cell, data: Data) -> Setup:
    """For rows that a game will deal at random."""
    rows = data.private
    labels = rows.labels[:, -1] if data.kind == "text" else rows.labels
    people, places = numbered(len(rows), data.persons)
    warning = repeats(rows.inputs.numpy(), labels.numpy(), random_half(people, 0)[places].numpy())
    if not warning and data.cells is not None and data.persons is None and data.table:
        own = slice(len(data.places))  # Canaries are nobody's rows.
        warning = alike_by_column(replace(data.table, inputs=data.table.inputs[own], cells=data.cells[own]))
    if warning:
        log.warning("%s: %s", cell.target.label, warning)
    return Setup([warning])


def _of_texts(cell: Cell, data: TextData) -> Setup:
    texts, members = [text.text for text in data.texts], data.members.numpy()
    blind = blind_auc(texts, members, cell.seed)
    return Setup([copies(texts, members), told_apart(blind)], blind)


def _of_finished(cell: Cell, data: FinishedData) -> Setup:
    if isinstance(data, TextData):
        return _of_texts(cell, data) if data.texts else Setup()
    rows, members = data.candidates, data.members.numpy()
    inputs: Inputs | None = rows.inputs.numpy()
    labels, persons, grouped = rows.labels.numpy(), None, None
    if not isinstance(data, GivenData):
        assert isinstance(cell.target, Target)
        with seeded(0, "inspection"):
            answers = in_batches(Served(cell.target.build(data)), rows.inputs).numpy()
        predictions = Predictions(answers, labels, members, data.classes, "probabilities", str)
    elif (own := data.all_rows) is not None:
        predictions, grouped = data.predictions, _unnamed_persons(own)
        inputs, labels, members, persons = own.inputs, own.labels, own.members, own.persons
    else:
        predictions, inputs, persons = data.predictions, None, data.predictions.persons
        if persons is None and predictions.unread.size:
            grouped = split_by_column(pd.DataFrame(predictions.probabilities), predictions.unread, members)
    if data.task != "classification":
        labels = labels.reshape(len(labels), -1).astype(np.float64)
    baseline = model_free_auc(inputs, labels, members, cell.seed, persons)
    if labels.ndim > 1:
        labels = pd.util.hash_pandas_object(pd.DataFrame(labels), index=False).to_numpy()
    unfit = misordered(predictions) if predictions.are_classes else off_target(predictions)
    if inputs is None:  # Equal answers are all that a table of predictions shows of equal rows.
        copied = overlap(predictions.probabilities, labels, members, whole_rows=True)
    else:
        copied = overlap(inputs, labels, members) or repeats(inputs, labels, members)
        unfit = unfit or (no_better_than_chance(predictions) if predictions.are_classes else None)
    of_people = on_both_sides(persons, members), grouped or unlike_in_kind(baseline)
    return Setup([copied, unfit, *of_people, predictions.warning], baseline)


def _unnamed_persons(rows: Candidates) -> Notice | None:
    is_table = isinstance(rows.inputs, pd.DataFrame | np.ndarray) and rows.inputs.ndim == 2
    if rows.persons is not None or not (is_table or are_documents(rows.inputs)):
        return None
    unread = pd.concat([part.unread for part in rows.parts], join="inner", ignore_index=True)
    unread = unread.iloc[rows.rows] if unread.size else pd.DataFrame()
    return split_by_column(pd.DataFrame(rows.inputs), unread, rows.members)
