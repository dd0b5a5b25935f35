"""Models that give one number for each target column: regressors, and classifiers of several labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from leakgrid.core.notice import Notice
from leakgrid.models.outputs.answers import OVERSHOOT, Answers, Kind, Where, refuse_rows
from leakgrid.readers.delimited import decimal_mark
from leakgrid.readers.names import as_text, column_key, find, label_key, quoted
from leakgrid.utils.errors import InputError

FEWEST_VALUES = 4
ON, OFF = ("1", "yes", "y", "t"), ("0", "no", "n", "f")


def is_regression(answers: Answers, labels: np.ndarray, kind: Kind | None) -> bool:
    """Where nothing declares it: numbers for labels, and answers that no classifier gives for them."""
    if kind is not None:
        return kind == "values"
    if labels.ndim == 2:
        return bool(np.isnan(binary_values(labels)).any())
    if answers.values.shape[1] > 1 or answers.predicted is not None or answers.values.dtype.kind != "f":
        return False
    targets = _numbers(pd.unique(labels))
    could_be_two_classes = len(targets) == 2 or np.isin(targets, (0, 1)).all()
    if could_be_two_classes or np.isnan(targets).mean() > 0.5:
        return False
    return bool((answers.values % 1 > 0).any() or (targets % 1 > 0).any())


def may_be_rounded(answers: Answers, labels: np.ndarray) -> Notice | None:
    """Read as labels, a regressor's whole numbers would be right or wrong, and its near misses unseen."""
    if answers.values.shape[1] > 1 or len(pd.unique(labels)) < FEWEST_VALUES:
        return None
    missed = pd.DataFrame({"ours": _numbers(answers.values[:, 0]), "truth": _numbers(labels)}).dropna()
    missed = missed[missed.ours != missed.truth].rank()
    too_few = len(missed) < 20 or missed.nunique().min() < 2
    if too_few or missed.ours.corr(missed.truth) < 3 / len(missed) ** 0.5:
        return None
    return Notice(
        "may be rounded",
        "the model's wrong answers lie near the true numbers, as a regressor's do: give --outputs values if"
        " it is one, or --outputs labels if the numbers are classes",
    )


def regression_targets(labels: np.ndarray, names: Sequence[str], where: Where) -> np.ndarray:
    """Shaped (rows, outputs)."""
    cells = labels.reshape(len(labels), -1)
    targets = np.column_stack([_numbers(column) for column in cells.T])
    wrong = ~np.isfinite(targets)
    first = cells[np.arange(len(cells)), wrong.argmax(1)]
    refuse_rows(wrong.any(1), where, lambda row: f"the target {quoted([first[row]])} is not a number")
    for name, column in zip(names, targets.T, strict=True):
        if np.ptp(column) == 0:
            raise InputError(
                f"the target {name!r} is {column[0]:g} in every row, so there is nothing to predict; "
                "name the model's own target with --label"
            )
    return targets


def label_sets(labels: np.ndarray, where: Where) -> np.ndarray:
    """Booleans shaped (rows, labels)."""
    flags = binary_values(labels)
    fault = "but each of several must be 0 or 1; for a regressor give --outputs values"
    refuse_rows(np.isnan(flags).any(1), where, lambda row: f"the labels are {quoted(labels[row])}, {fault}")
    return flags == 1


def kind_of_labels(answers: Answers) -> Kind:
    values = answers.values
    if values.dtype.kind != "f" or np.isin(values, (0, 1)).all():
        return "labels"
    return "logits" if (np.abs(values - 0.5) > 0.5 + OVERSHOOT).any() else "probabilities"


def by_target(answers: Answers, kind: Kind, names: Sequence[str], where: Where) -> np.ndarray:
    """Each target's value, or each label's probability, in float64."""
    given = answers.values
    if given.shape[1] != len(names):
        raise InputError(
            f"the model gives {given.shape[1]} numbers a row, but the targets are {quoted(names)}; "
            "name a column for each with --label, as in --label height,weight"
        )
    if answers.classes is not None and (places := find(names, answers.classes, column_key)).min() >= 0:
        given = given[:, places] if len(set(places)) == len(names) and not names[0].isdigit() else given
    values = binary_values(given) if kind == "labels" else np.column_stack([_numbers(c) for c in given.T])
    values = special.expit(values) if kind == "logits" else values
    wrong = ~np.isfinite(values) if kind == "values" else ~(np.abs(values - 0.5) <= 0.5 + OVERSHOOT)
    refuse_rows(wrong.any(1), where, lambda row: f"the outputs {quoted(given[row])} are not {kind}")
    return values if kind == "values" else values.clip(0, 1)


def _numbers(cells: np.ndarray) -> np.ndarray:
    """NaN for whatever is none. Labels are read as text, so they may still have decimal commas."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    text = pd.Series(cells).astype(str).str.strip()
    commas = text.str.contains(",", na=False)
    if decimal_mark(text[commas].tolist(), ",", "the target") == ",":
        # The other file may have points, but they must not be marks between thousands.
        decimal_mark(text[~commas].dropna().tolist(), ";", "the target")
        text = text.str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def binary_values(cells: np.ndarray, on: Sequence[str] = ON, off: Sequence[str] = OFF) -> np.ndarray:
    """1, 0, or NaN for whatever is neither."""
    codes, distinct = pd.factorize(cells.ravel())
    meanings = dict.fromkeys(on, 1.0) | dict.fromkeys(off, 0.0)
    found = [meanings.get(label_key(as_text(value)), np.nan) for value in distinct]
    return np.array([*found, np.nan])[codes].reshape(cells.shape)
