"""Faults of a set-up that would make a leaky model look safe, or a safe one leaky."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, FinishedData
from leakgrid.core.metric import MODEL_FREE_AUC
from leakgrid.core.model import Served, in_batches
from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.core.record import CONTROL
from leakgrid.core.target import Target
from leakgrid.games.membership.limits import FEWEST_ROWS
from leakgrid.gate.duplicates import overlap, repeats
from leakgrid.gate.model_free import model_free_auc
from leakgrid.gate.persons import alike_by_column, on_both_sides, split_by_column
from leakgrid.gate.texts import blind_auc, copies, told_apart
from leakgrid.models.outputs.predictions_file import Predictions
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.examples import Inputs
from leakgrid.readers.names import quoted
from leakgrid.stats.chance import follows_labels, r_squared
from leakgrid.stats.intervals import Interval
from leakgrid.targets.given.loaded_language import TextData
from leakgrid.targets.given.rows import GivenData
from leakgrid.utils.seeds import seeded
from leakgrid.utils.subsets import numbered, random_half

DIFFERENT_IN_KIND = 0.55
"""The model-free AUC that must surely be passed. Honest splits of real data sets often differ a little."""
MISORDERED = 0.2
MOST_BIAS = 1.0
"""Of a regressor's mean error on its members, in deviations of that error."""
MOST_CLASSES_MATCHED = 1000


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    warnings: list[Notice] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)


class Inspector:
    """Looks at each model's rows once, and at all of them, whatever sample the attacks get."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Setup] = {}

    def inspect(self, cell: Cell, data: Data, about_records: bool) -> Setup:
        if cell.training.name == CONTROL or not (about_records or cell.target.finished):
            return Setup()
        key = (cell.target, cell.seed) if cell.target.finished else data.digest
        if key not in self._found:
            self._found[key] = (
                _of_finished(cell, data) if isinstance(data, FinishedData) else _of_halves(cell, data)
            )
        return self._found[key]


def _of_halves(cell: Cell, data: Data) -> Setup:
    rows = data.private
    labels = rows.labels[:, -1] if data.kind == "text" else rows.labels
    people, places = numbered(len(rows), data.persons)
    warning = repeats(rows.inputs.numpy(), labels.numpy(), random_half(people, 0)[places].numpy())
    if not warning and data.cells is not None and data.persons is None and data.table:
        # Canaries are nobody's rows.
        table = replace(
            data.table, inputs=data.table.inputs[: len(data.places)], cells=data.cells[: len(data.places)]
        )
        warning = alike_by_column(table)
    if warning:
        log.warning("%s: %s", cell.target.label, warning)
    return Setup([warning] if warning else [])


def _of_texts(cell: Cell, data: TextData) -> Setup:
    if not data.texts:
        return Setup()
    texts, members = [text.text for text in data.texts], data.members.numpy()
    blind = blind_auc(texts, members, cell.seed)
    warnings = [copies(texts, members), told_apart(blind)]
    return Setup(list(filter(None, warnings)), MODEL_FREE_AUC.columns(blind) if blind else {})


def _of_finished(cell: Cell, data: FinishedData) -> Setup:
    if isinstance(data, TextData):
        return _of_texts(cell, data)
    rows, members = data.candidates, data.members.numpy()
    inputs: Inputs | None = rows.inputs.numpy()
    labels, persons, grouped = rows.labels.numpy(), None, None
    if isinstance(data, GivenData):
        predictions, inputs, persons = data.predictions, None, data.predictions.persons
        if (all_rows := data.all_rows) is not None:
            inputs, labels, members = all_rows.inputs, all_rows.labels, all_rows.members
            persons, grouped = all_rows.persons, _unnamed_persons(all_rows)
        elif persons is None and predictions.unread.size:
            grouped = split_by_column(pd.DataFrame(predictions.probabilities), predictions.unread, members)
    else:
        assert isinstance(cell.target, Target)
        with seeded(0, "inspection"):
            answers = in_batches(Served(cell.target.build(data)), rows.inputs).numpy()
        predictions = Predictions(answers, labels, members, data.classes, "probabilities", str)
    if data.task != "classification":
        labels = labels.reshape(len(labels), -1).astype(np.float64)
    baseline = model_free_auc(inputs, labels, members, cell.seed, persons)
    if labels.ndim > 1:
        labels = pd.util.hash_pandas_object(pd.DataFrame(labels), index=False).to_numpy()
    if inputs is None:  # Equal answers are all that a table of predictions shows of equal rows.
        warnings = [
            overlap(predictions.probabilities, labels, members, whole_rows=True),
            misordered(predictions) if predictions.are_classes else off_target(predictions),
        ]
    else:
        warnings = [
            overlap(inputs, labels, members) or repeats(inputs, labels, members),
            (misordered(predictions) or no_better_than_chance(predictions))
            if predictions.are_classes
            else off_target(predictions),
        ]
    warnings += [on_both_sides(persons, members), grouped or unlike_in_kind(baseline), predictions.warning]
    return Setup(list(filter(None, warnings)), MODEL_FREE_AUC.columns(baseline) if baseline else {})


def _unnamed_persons(rows: Candidates) -> Notice | None:
    if rows.persons is not None or not (
        isinstance(rows.inputs, pd.DataFrame | np.ndarray) and rows.inputs.ndim == 2
    ):
        return None
    unread = pd.concat([part.unread for part in rows.parts], join="inner", ignore_index=True)
    return split_by_column(
        pd.DataFrame(rows.inputs), unread.iloc[rows.rows] if unread.size else pd.DataFrame(), rows.members
    )


def unlike_in_kind(baseline: Interval | None) -> Notice | None:
    if baseline is None or baseline.low <= DIFFERENT_IN_KIND:
        return None
    return Notice(
        "different in kind",
        "members and non-members differ in kind: with no model at all, their rows are told apart with AUC "
        "{auc:.2f}, so the attacks measure that difference too; draw both from one population",
        auc=baseline.value,
    )


def misordered(predictions: Predictions) -> Notice | None:
    count = len(predictions.classes)
    if count > MOST_CLASSES_MATCHED:
        return None
    pairs = (predictions.probabilities.argmax(1) * count + predictions.labels)[predictions.members]
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count) / len(pairs)
    if confusion.max(1).sum() - confusion.trace() <= MISORDERED:
        return None  # No order can gain enough, which spares a slow import.
    from scipy.optimize import linear_sum_assignment

    columns, classes = linear_sum_assignment(confusion, maximize=True)
    best, given = confusion[columns, classes].sum(), confusion.trace()
    # Renaming the columns of a model that knows nothing gains something too.
    chance = confusion.sum(0).max() + np.sqrt(2 * count / len(pairs))
    if best - max(given, chance) <= MISORDERED / 4 or best - given <= MISORDERED:
        return None
    return Notice(
        "misordered",
        "the model is right on {given:.0%} of its members, but on {best:.0%} if its classes are in the "
        "order {order}; check their order",
        given=given,
        best=best,
        order=quoted(predictions.classes[place] for place in classes),
    )


def off_target(predictions: Predictions) -> Notice | None:
    """For one number for each target. Other units, or another order, would make every residual large."""
    answers, truth = (each[predictions.members] for each in (predictions.probabilities, predictions.labels))
    if len(truth) < FEWEST_ROWS:
        return None
    explained = r_squared(answers, truth)
    if predictions.kind == "values":
        unfit = explained.mean() <= 0 or explained.min() < -0.2
        # An offset may spoil no more than part of the fit, and still drown what the model memorised.
        unfit |= bool(
            (
                np.abs((answers - truth).mean(0)) > MOST_BIAS * (answers - truth).std(0) + 1e-6 * truth.std(0)
            ).any()
        )
    else:
        unfit = ((answers - answers.mean(0)) * truth).mean() <= 0.01 * truth.var(0).mean()
    if not unfit:
        return None
    return Notice(
        "off target",
        "the model's outputs do not fit its own members' targets (R² {r2:.2f}): check that the inputs are "
        "prepared as they were in training, and that the targets are in its units and its order",
        r2=explained.min(),
    )


def no_better_than_chance(predictions: Predictions) -> Notice | None:
    scores, labels = predictions.probabilities[predictions.members], predictions.labels[predictions.members]
    if len(labels) < FEWEST_ROWS or np.ptp(labels) == 0 or follows_labels(scores, labels):
        return None
    return Notice(
        UNLEARNT,
        "the model does no better than chance on its own members: check that the inputs are prepared as "
        "they were in training",
    )
