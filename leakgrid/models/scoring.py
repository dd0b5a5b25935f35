"""Ask a model about the members and the non-members, and find out what its answers are."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leakgrid.core.notice import Notice
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.answers import Answers, Kind, label_codes
from leakgrid.models.outputs.multi_target import (
    by_target,
    is_regression,
    kind_of_labels,
    label_sets,
    may_be_rounded,
    regression_targets,
)
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.models.querying import BatchedQueries
from leakgrid.readers.candidates import Candidates, could_be_classes
from leakgrid.readers.names import classes_of, codes_of, find, quoted
from leakgrid.utils.errors import BudgetExceeded, InputError
from leakgrid.utils.seeds import derive

RARE = 0.1

log = logging.getLogger(__name__)


def predictions_of(
    queries: BatchedQueries, all_rows: Candidates, options: PredictionOptions, seed: int
) -> tuple[Predictions, np.ndarray]:
    """The model's predictions, and the places of the rows that the budget covered."""
    model, kind = queries.model, options.outputs or queries.model.kind
    if kind != "values" and could_be_classes(all_rows.labels):
        classes = options.classes or classes_of(all_rows.labels)
        model.classes = trained_classes(all_rows.labels[all_rows.members], classes)
    answers, asked = _ask(queries, all_rows, seed)
    candidates = all_rows if len(asked) == len(all_rows) else all_rows[asked]
    if is_regression(answers, all_rows.labels, kind or ("probabilities" if options.classes else None)):
        predictions = _of_targets(answers, "values", candidates, options)
    elif all_rows.labels.ndim > 1:
        predictions = _of_targets(answers, kind or kind_of_labels(answers), candidates, options)
    else:
        predictions = _of_classes(answers, kind or answers.kind(), candidates, all_rows, options)
        if kind is None and predictions.kind == "labels" and not predictions.warning:
            predictions = replace(predictions, warning=may_be_rounded(answers, candidates.labels))
    named = "Classes" if predictions.are_classes else "Targets"
    facts = {"Model": model.description, "Inputs": candidates.describe(), named: quoted(predictions.classes)}
    if len(candidates) < len(all_rows):
        covered = f"a random {len(candidates):,} of the {len(all_rows):,} rows"
        facts["Budget"] = f"it covered {covered}"
        log.warning("The budget covers %s.", covered)
    predictions = replace(predictions, facts=facts, warning=predictions.warning or _lost_zeros(all_rows))
    places, groups = candidates.places, candidates.groups()
    return replace(predictions, places=places, groups=groups, persons=candidates.persons), asked


def _ask(queries: BatchedQueries, all_rows: Candidates, seed: int) -> tuple[Answers, np.ndarray]:
    spent = f"the budget of {queries.meter.budget:,} rows was spent on requests that failed"
    order = _asking_order(all_rows, seed)[: queries.meter.budget]
    try:
        answers = queries.answers(all_rows[order].inputs, partly=True)
    except BudgetExceeded:
        raise InputError(spent) from None
    if len(answers) < 2:
        raise InputError(spent)
    asked = order[: len(answers)]
    kept = np.flatnonzero(_of_whole_people(all_rows, asked))
    kept = kept[asked[kept].argsort()]
    return answers[kept], asked[kept]


def _of_whole_people(all_rows: Candidates, asked: np.ndarray) -> np.ndarray:
    """Which rows are not of a person whom the budget cut short, unless a side has no other."""
    if all_rows.persons is None:
        return np.ones(len(asked), bool)
    units, inside = 2 * all_rows.persons + all_rows.members, all_rows.members[asked]
    whole = ~np.isin(units[asked], np.delete(units, asked))
    return whole | np.where(inside, not whole[inside].any(), not whole[~inside].any())


def _of_targets(
    answers: Answers, kind: Kind, candidates: Candidates, options: PredictionOptions
) -> Predictions:
    options.refuse(("classes",), "the model gives one number for each column of --label")
    names, where = candidates.targets, candidates.where
    if kind == "values":
        labels = regression_targets(candidates.labels, names, where)
    else:
        labels = label_sets(candidates.labels, where)
    return Predictions(by_target(answers, kind, names, where), labels, candidates.members, names, kind, where)


def _of_classes(
    answers: Answers, kind: Kind, candidates: Candidates, all_rows: Candidates, options: PredictionOptions
) -> Predictions:
    for part in all_rows.parts:
        part.refuse_unless_classes()
    classes = options.classes or _with_unseen(answers.class_names(kind, all_rows.labels), all_rows)
    own = answers.classes if options.classes else None
    if own and sorted(find(own, classes)) == [*range(len(classes))]:
        log.warning("The model names its classes, so --classes does not change their order.")
    labels = label_codes(candidates.labels, classes, candidates.where)
    probabilities = answers.probabilities(kind, classes, candidates.where)
    # Calibration on noise can turn probabilities against the labels, but their names leave no misreading.
    warning = answers.contradiction(kind, probabilities, classes)
    if warning and not (answers.classes and kind == "probabilities"):
        raise InputError(str(warning))
    logits, top_only = answers.logits(kind, probabilities), answers.are_confidences(kind, classes)
    found = probabilities, labels, candidates.members, classes, kind, candidates.where
    return Predictions(*found, logits, top_only=top_only, warning=warning)


def as_trained(all_rows: Candidates, predictions: Predictions) -> Candidates:
    """With a regressor's or a multi-label classifier's labels as numbers, as its training takes them."""
    labels = all_rows.labels
    if predictions.are_classes:
        return all_rows
    if labels.dtype.kind not in "biuf" and predictions.kind == "values":
        labels = regression_targets(labels, all_rows.targets, all_rows.where).reshape(labels.shape)
    elif labels.dtype.kind not in "biuf":
        labels = label_sets(labels, all_rows.where).astype(np.int64)
    return replace(all_rows, labels=labels[:, None] if all_rows.parts[0].in_a_column else labels)


def trained_classes(labels: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Those that some label names, in their order."""
    return [classes[code] for code in np.unique(codes_of(labels, classes)) if code >= 0]


def _with_unseen(classes: tuple[str, ...], all_rows: Candidates) -> tuple[str, ...]:
    """A rare class may have missed the training rows. A common one is rather spelt in another way."""
    unseen = (codes_of(all_rows.labels, classes) < 0) & ~all_rows.members
    are_rare = unseen.sum() <= RARE * (~all_rows.members).sum()
    return classes + classes_of(all_rows.labels[unseen]) if are_rare else classes


def _lost_zeros(all_rows: Candidates) -> Notice | None:
    fed = getattr(all_rows.inputs, "columns", ())
    if not (padded := [column for part in all_rows.parts for column in part.padded if column in fed]):
        return None
    return Notice(
        "lost zeros",
        "the column {column} has leading zeros and was sent as numbers, but the model may take text; give "
        "the rows as Parquet or as a DataFrame, or save the column without the zeros",
        column=repr(padded[0]),
    )


def _asking_order(all_rows: Candidates, seed: int) -> np.ndarray:
    """Random, with both sides alike in number for as long as they last: any start of it is a fair sample."""
    draws = np.random.default_rng(derive(seed, "asking"))
    order = draws.permutation(len(all_rows))
    if (persons := all_rows.persons) is not None:
        order = order[draws.permutation(persons.max() + 1)[persons[order]].argsort(kind="stable")]
    inside = all_rows.members[order]
    turn = np.where(inside, inside.cumsum(), (~inside).cumsum())
    return order[turn.argsort(kind="stable")]
