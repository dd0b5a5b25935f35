"""Train the user's own model with one choice of its settings, for a grid that sweeps them."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leakgrid.models.adapters.adapter import Adapter, Train
from leakgrid.models.adapters.clones import unfitted
from leakgrid.models.adapters.estimator import Estimator
from leakgrid.models.adapters.function import Function
from leakgrid.models.inputs import as_accepted, columns_of, read_candidates
from leakgrid.models.loading import in_memory, is_code, open_file
from leakgrid.models.querying import UNLIMITED, BatchedQueries
from leakgrid.models.retraining import function_of
from leakgrid.readers.candidates import Candidates, holds_tensors
from leakgrid.readers.code import user_code
from leakgrid.readers.groups import label_cells
from leakgrid.readers.names import classes_of, codes_of
from leakgrid.targets.given.references import trained_by
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError, suggest
from leakgrid.utils.meter import Meter
from leakgrid.utils.seeds import derive

log = logging.getLogger(__name__)


def tuned(given: Given, seed: int) -> tuple[Adapter, Train | None, Candidates]:
    """The model, the way to train its references unless they are its clones, and its rows."""
    options, settings, source = given.options, given.tried.value, given.source.value
    options.refuse(("trained_on", "timeout", "retries"), "each setting is trained here, on all the members")
    source = open_file(source) if isinstance(source, Path) and is_code(source) else source
    train = given.train.value and partial(function_of(given.train.value), **settings)
    fit = train or partial(_fit, _with_settings(source, settings))
    tensors = holds_tensors(given.members.value)
    # A model that is fitted already knows the types of a file's columns.
    reader = Estimator(source, None) if hasattr(source, "n_features_in_") else Function(fit, tensors)
    all_rows = read_candidates(reader, *given.sides(), options)
    if isinstance(reader, Estimator):
        all_rows = as_accepted(BatchedQueries(reader, Meter(UNLIMITED)), all_rows, options)
    elif options.groups and not train:
        log.warning("An estimator that is not fitted trains on every column, those of the groups too.")
    if given.confirms:
        all_rows = _resplit(all_rows, seed)
    if all_rows.labels.dtype.kind not in "biuf":
        all_rows = replace(all_rows, labels=label_cells(all_rows.labels))

    def fitted(rows: Candidates) -> tuple[Any, Candidates]:
        members = rows[np.flatnonzero(rows.members)]
        labels = members.labels[:, None] if members.parts[0].in_a_column else members.labels
        with user_code(f"training {given.label}"):
            return trained_by(fit, members.inputs, labels, tensors, derive(seed, "tuned")), rows

    person = [] if isinstance(reader, Estimator) else columns_of(all_rows.inputs, [options.person])
    try:
        trained, all_rows = fitted(all_rows.without(person))
    except InputError:  # A recipe that needs the column of people objects to its absence.
        if not person:
            raise
        trained, all_rows = fitted(all_rows)
    model = in_memory(trained, options.outputs, tensors)
    model.targets, model.output, model.batch_size = reader.targets, options.output_name, options.batch_size
    return model, train, all_rows


def _resplit(all_rows: Candidates, seed: int) -> Candidates:
    """As many people are members as before, each with all their rows."""
    persons = np.arange(len(all_rows)) if all_rows.persons is None else all_rows.persons
    draws = np.random.default_rng(derive(seed, "fresh split"))
    share = np.bincount(persons, all_rows.members) / np.bincount(persons)
    inside = np.zeros(len(share), bool)
    inside[share.argsort()[::-1][: round(share.sum())]] = True
    return replace(all_rows, members=draws.permutation(inside)[persons])


def _with_settings(source: Any, settings: Mapping[str, Any]) -> Any:
    if not hasattr(source, "set_params") or (blank := unfitted(source)) is None:
        raise InputError("`settings` needs a scikit-learn estimator as its source, or a function as `train`")
    if unknown := [name for name in settings if name not in blank.get_params()]:
        nearest = suggest(unknown[0], blank.get_params())
        raise InputError(f"{type(source).__name__} has no setting {unknown[0]!r}; {nearest}")
    return blank.set_params(**settings)


def _fit(blank: Any, inputs: Any, labels: Any) -> Any:
    from sklearn.base import clone

    labels = np.asarray(labels)
    if labels.dtype.kind not in "biuf" and labels.ndim == 1:
        with suppress(ValueError):
            return clone(blank).fit(inputs, labels)
        labels = codes_of(labels, classes_of(labels))  # XGBoost takes no words.
    return clone(blank).fit(inputs, labels)
