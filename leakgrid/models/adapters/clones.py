"""Fit an estimator's recipe again, on other rows than its own and without its validation set."""

import warnings
from typing import Any

import numpy as np

from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Inputs, take

GIVE_TRAIN = "\nClones cannot repeat this model's training; give --train FILE.py:FUNCTION (train= in Python)"
ROUNDS = ("n_estimators", "num_iterations", "num_iteration", "num_boost_round", "num_rounds", "num_trees")
STOPPING = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "callbacks")
FEWEST_OF_A_CLASS = 5
"""What five-fold cross-validation needs."""


def unfitted(estimator: Any) -> Any:
    """None if it cannot be cloned."""
    try:
        from sklearn.base import clone

        blank = clone(estimator)
        fitted = estimator.get_params()
        for name, part in [("", blank), *blank.get_params().items()]:
            own = fitted.get(name, estimator)  # A frozen part is its own clone.
            if part is not own and (changes := _for_other_rows(own, part)):
                part.set_params(**changes)
    except Exception:  # Cloning runs the user's code, which may raise anything.
        return None
    return blank


def frozen_predictor(blank: Any) -> str | None:
    """The name of a model that is still fitted in the clone, and so would never be trained again."""
    parts = (blank, *blank.get_params().values())
    fitted = (part for part in parts if hasattr(part, "classes_") or hasattr(part, "n_features_in_"))
    return next((type(part).__name__ for part in fitted if hasattr(part, "predict")), None)


def _for_other_rows(fitted: Any, part: Any) -> dict[str, Any]:
    # A reference is asked about rare categories that its own rows lack.
    if getattr(part, "handle_unknown", None) == "error":
        if type(part).__name__ == "OneHotEncoder":
            return {"handle_unknown": "ignore"}
        if type(part).__name__ == "OrdinalEncoder":
            return {"handle_unknown": "use_encoded_value", "unknown_value": -1}
    # Boosting that stopped early runs for as many rounds as it kept. XGBoost counts from 0, LightGBM from 1.
    if rounds := getattr(fitted, "best_iteration", -1) + 1 or getattr(fitted, "best_iteration_", None):
        changes = dict.fromkeys(ROUNDS, rounds) | dict.fromkeys(STOPPING)
        return {name: value for name, value in changes.items() if name in part.get_params()}
    return {}


def fit_clone(blank: Any, inputs: Inputs, labels: np.ndarray, classes: np.ndarray) -> Any:
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning

    with (
        user_code(f"training a clone of {type(blank).__name__}", GIVE_TRAIN),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        try:
            return clone(blank).fit(inputs, labels)
        except ValueError:
            lacking = np.array([max(0, FEWEST_OF_A_CLASS - (labels == name).sum()) for name in classes], int)
            if not lacking.any():
                raise
        # Some estimators need rows of every class. True ones would make members of rows that must be out,
        # so rows that it has already are repeated under those labels.
        rows = np.arange(len(labels) + lacking.sum()) % len(labels)
        return clone(blank).fit(take(inputs, rows), np.concatenate([labels, classes.repeat(lacking)]))
