"""Anything with scikit-learn's interface as a model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from leakgrid.core.notice import Notice
from leakgrid.models.adapters.adapter import Local, Train
from leakgrid.models.adapters.clones import GIVE_TRAIN, fit_clone, frozen_predictor, unfitted
from leakgrid.models.inspection.columns import Column, fitted_columns
from leakgrid.models.inspection.contents import attributes, objects_in
from leakgrid.models.inspection.leaves import leaf_sizes
from leakgrid.models.inspection.stored_rows import stored_rows
from leakgrid.models.outputs.answers import Answers, Kind, places_of
from leakgrid.models.outputs.multi_target import label_sets
from leakgrid.models.outputs.replies import as_answers
from leakgrid.readers.arrays import dense
from leakgrid.readers.examples import Inputs, select, take
from leakgrid.readers.names import codes_of
from leakgrid.utils.errors import InputError

LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.")
CHECKED_ROWS = 256
"""Of each batch, for which its own labels are set against its scores."""
ROW_COUNTS: tuple[Callable[[Any], float], ...] = (
    lambda forest: forest._n_samples,
    lambda tree: tree.tree_.n_node_samples[0],
    lambda boosting: boosting._predictors[0][0].nodes[0]["count"],
    lambda lightgbm: lightgbm.booster_.dump_model(1)["tree_info"][0]["tree_structure"]["internal_count"],
    lambda neighbours: neighbours.n_samples_fit_,
    lambda bayes: bayes.class_count_.sum(),
    lambda svm: svm.shape_fit_[0],
    lambda scaler: np.max(scaler.n_samples_seen_),
)


@dataclass(frozen=True)
class InputFormat:
    """How an estimator takes its rows."""

    columns: Sequence[str] | None
    takes_documents: bool
    as_given: bool
    """Otherwise a table becomes an array, and an image a flat row."""

    def of(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, pd.DataFrame):
            if self.columns or self.as_given:
                return select(inputs, self.columns or list(inputs.columns), "the data")
            return (inputs.iloc[:, 0] if self.takes_documents and inputs.shape[1] == 1 else inputs).to_numpy()
        rows = inputs.reshape(len(inputs), -1) if inputs.ndim > 2 and not self.as_given else inputs
        return pd.DataFrame(dense(rows), columns=self.columns) if self.columns else rows


class Estimator(Local):
    """Its clones are trained just as it was."""

    description = "a scikit-learn estimator"
    free = takes_sparse = True
    batch_factor = 4
    METHODS: ClassVar[Mapping[str, Kind]] = {
        "predict_proba": "probabilities",
        "decision_function": "logits",
        "predict_log_proba": "logits",
        "predict": "labels",
    }

    def __init__(self, estimator: Any, kind: Kind | None, form: InputFormat | None = None) -> None:
        self._estimator, self.name, self._form = estimator, type(estimator).__name__, form
        self._classes: Any = getattr(estimator, "classes_", None)
        if self._classes is None and kind != "values" and not is_regressor(estimator):
            raise InputError(
                f"{self.name} has no `classes_`: an audit needs a fitted classifier, or a regressor; "
                "if it is one, give --outputs values"
            )
        self.columns = list(getattr(estimator, "feature_names_in_", ())) or None
        if self.columns and self.columns[0] == "Column_0":  # LightGBM's names for an array's columns.
            self.columns = None
        methods: Mapping[str, Kind] = {"predict": "values"} if self._classes is None else self.METHODS
        offered = [(m, k) for m, k in methods.items() if hasattr(estimator, m) and kind in (None, k)]
        if not offered:
            raise InputError(f"{self.name} has no method that gives {kind}")
        self._method, self.kind = offered[0]
        self._asked = _by_class(estimator) if self._method == "decision_function" else estimator

    def answer(self, inputs: Inputs) -> Answers:
        if self._form is not None:
            return self._answer(inputs, self._form)
        likely = self._likely_form(inputs)
        try:
            return self._answer(inputs, likely)
        except Exception:  # A user's own step does not say what it was fitted on, but it does object.
            with suppress(Exception):
                return self._answer(inputs, replace(likely, as_given=not likely.as_given))
            raise

    def declares_text(self, column: str) -> bool:
        documents = not hasattr(self._estimator, "n_features_in_")
        return documents and any(hasattr(step, "build_analyzer") for step in self._steps)

    def shows_types(self) -> bool:
        """Not with a step of the user's own, nor with an encoder of columns that have no names."""
        return all(
            type(step).__module__.startswith(LIBRARIES)
            and not hasattr(step, "func")
            and (self.columns or not hasattr(step, "categories_"))
            for step in self._steps
        )

    def known_columns(self) -> dict[str, Column]:
        return fitted_columns(self._estimator)

    def content(self) -> Any:
        return self._estimator, self._method

    def readable_objects(self) -> Any:
        return self._estimator

    def stored_rows(self, members: Inputs) -> str | None:
        return stored_rows(self._estimator, (self._form or self._likely_form(members)).of(members))

    def leaf_sizes(self, members: Inputs) -> np.ndarray | None:
        form = self._form or self._likely_form(members)
        return leaf_sizes(self._estimator, members, lambda rows: self._reply(rows, form))

    def training_size(self) -> float | None:
        # A scaler may have been fitted on more rows than the classifier was.
        steps = sorted(self._steps, key=lambda step: not hasattr(step, "predict"))
        return next(filter(None, map(_rows_counted, steps)), None)

    def trainer(self, classes: Sequence[str]) -> Train | None:
        if (blank := unfitted(self._estimator)) is None or self._form is None:
            return None
        if not classes:
            return Clones(blank, np.empty(0), (), self.kind, self._form)
        in_order = [classes[place] for place in places_of(list(self._classes), classes)]
        return Clones(blank, np.asarray(self._classes), in_order, self.kind, self._form)

    @cached_property
    def _steps(self) -> list[Any]:
        return [part for part in objects_in(self._estimator) if hasattr(type(part), "fit")]

    def _likely_form(self, inputs: Inputs) -> InputFormat:
        features = getattr(self._estimator, "n_features_in_", None)
        # One that counts no features may take documents, as a text vectoriser does.
        documents = features is None and inputs.shape[1:] == (1,)
        if isinstance(inputs, pd.DataFrame):  # One that counts but names none was fitted without names.
            as_given = features is None or not any(isinstance(name, str) for name in inputs.columns)
        else:
            as_given = features not in (None, prod(inputs.shape[1:]))
        return InputFormat(self.columns, documents, as_given and not documents)

    def _answer(self, inputs: Inputs, form: InputFormat) -> Answers:
        rows, predicted = inputs.shape[0], None
        reply, names = self._reply(inputs, form), self._classes
        if names is not None and np.ndim(names[0]):  # Each of several labels has classes of its own.
            if isinstance(reply, list):
                reply = np.column_stack(list(map(_positive_score, reply, names)))
            names = None
        values = as_answers(reply, rows).values
        if names is not None and self.kind != "labels" and hasattr(self._estimator, "predict"):
            predicted, first = np.full(rows, None), take(inputs, slice(CHECKED_ROWS)).copy()
            with suppress(Exception):  # The scores are all that an audit needs.
                predicted[:CHECKED_ROWS] = np.ravel(self._estimator.predict(form.of(first)))
        self._form = form
        return Answers(values, None if names is None else list(np.asarray(names)), predicted)

    def _reply(self, inputs: Inputs, form: InputFormat) -> Any:
        return getattr(self._asked, self._method)(form.of(inputs.copy()))


def is_regressor(model: Any) -> bool:
    with suppress(Exception):  # Scikit-learn may be absent, and it objects to what is no estimator.
        from sklearn import base

        return bool(base.is_regressor(model))
    return False


def _by_class(estimator: Any) -> Any:
    """An SVM that scores each pair of classes is copied, and the copy scores each class."""

    def pairwise(model: Any) -> list[Any]:
        parts = list(objects_in(model))
        # The scores of a stack's first layer are the inputs of its last.
        stacks = [part.estimators_ for part in parts if "final_estimator_" in attributes(part)]
        inner = set(map(id, objects_in(stacks)))
        svms = (part for part in parts if attributes(part).get("decision_function_shape") == "ovo")
        return [svm for svm in svms if id(svm) not in inner]

    if pairwise(estimator):
        for svm in pairwise(estimator := deepcopy(estimator)):
            svm.decision_function_shape = "ovr"
    return estimator


def _positive_score(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A label that was the same in all its training rows has only one class."""
    if len(classes) > 1:
        return scores[:, -1]
    return np.full(len(scores), float(label_sets(classes[None], str)[0, 0]))


def _rows_counted(step: Any) -> float | None:
    for count in ROW_COUNTS:
        with suppress(AttributeError, KeyError, IndexError, TypeError, ValueError):
            return float(count(step))
    return None


@dataclass(frozen=True, eq=False)
class Clones:
    """Trains clones. It holds nothing that was learnt, so models of one recipe share their references."""

    unfitted: Any
    own_classes: np.ndarray
    names: Sequence[str]
    """Empty unless it chooses one class."""
    kind: Kind | None
    form: InputFormat

    @property
    def warning(self) -> Notice | None:
        if not (frozen := frozen_predictor(self.unfitted)):
            return None
        return Notice(
            "fitted clones",
            "the model's clones keep its fitted {frozen}, and so are not trained as it was; give --train",
            frozen=frozen,
        )

    def __call__(self, inputs: Inputs, labels: np.ndarray) -> Estimator:
        labels = np.asarray(labels)
        if self.names:
            codes = codes_of(labels, self.names)
            known = np.flatnonzero(codes >= 0)  # The model never trained on a class that it does not know.
            inputs, labels = take(inputs, known), self.own_classes[codes[known]]
        fitted = fit_clone(self.unfitted, self.form.of(inputs), labels, self.own_classes)
        clone = Estimator(fitted, self.kind, self.form)
        clone.name, clone.advice = f"a clone of {clone.name}", GIVE_TRAIN
        return clone
