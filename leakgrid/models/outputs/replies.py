"""Whatever a model gives back, as answers: an array, a table or records, alone or among several outputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.examples import as_array
from leakgrid.readers.names import column_key, quoted
from leakgrid.utils.errors import InputError, suggest

SCORE_NAMES = ("prob", "logit", "score|conf|decision|margin")
"""Of several outputs, the one whose name fits the earliest of these is audited."""
LABEL_NAME = "(output|top|y|pred|predicted)?(label|class(es|id)?|(class|display)name|pred(ict(ion|ed)?)?)s?"


def as_answers(given: Any, rows: int, output: str | None = None, classes: int = 0) -> Answers:
    """The number of `classes` tells the scores from other outputs, where no name does."""
    try:
        outputs = _outputs(given := _records_as_table(given), rows, output)
        if outputs is None and output is not None:
            raise InputError("--output-name cannot be used here: the model gives one output")
        return _scores(given, rows) if outputs is None else _chosen(outputs, rows, output, classes)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise InputError("the model's answers cannot be read: their rows are irregular") from None


def by_label(given: Any, rows: int) -> Any:
    """Scikit-learn gives a pair of probabilities for each of several labels. The second of each is kept."""
    if isinstance(given, Mapping):
        return {name: by_label(output, rows) for name, output in given.items()}
    is_stack = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 3
    if is_stack and len(given) and all(getattr(pair, "shape", None) == (rows, 2) for pair in given):
        return np.column_stack([as_array(pair)[:, 1] for pair in given])
    return given


def _records_as_table(given: Any) -> Any:
    if not (isinstance(given, list) and given):
        return given
    if isinstance(given[0], list) and given[0] and isinstance(given[0][0], Mapping):  # Ranked labels.
        ranked = (_chosen(dict(pd.DataFrame(row).items()), len(row), None, 0) for row in given)
        given = [dict(zip(row.predicted, row.values[:, 0], strict=True)) for row in ranked]  # type: ignore[arg-type]
    return pd.DataFrame(list(map(dict, given))) if isinstance(given[0], Mapping) else given


def _outputs(given: Any, rows: int, wanted: str | None) -> Mapping[str, Any] | None:
    """By name, if there are several. A tuple's are named by their places."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    if isinstance(given, pd.DataFrame):
        outputs = {str(name): cells.tolist() for name, cells in given.items()}
        labels = list(filter(_is_label, outputs))
        scores = given.loc[:, [not _is_label(str(name)) for name in given.columns]].infer_objects()
        by_class = scores.shape[1] > 1 and all(map(pd.api.types.is_numeric_dtype, scores.dtypes))
        if wanted or not by_class or (labels and len(_scoring(outputs)) == 1):
            return outputs
        return {labels[0]: outputs[labels[0]], "scores": scores} if labels else None
    if isinstance(given, tuple | list):
        axes = [part.ndim for part in given if getattr(part, "shape", ())[:1] == (rows,)]
        # A list of as many rows as classes is still one output.
        differ = max(axes, default=0) > 1 or 0 < len(axes) < len(given)
        if differ or (len(given) != rows and (axes or isinstance(given, tuple))):
            names = getattr(given, "_fields", map(str, range(len(given))))
            return dict(zip(names, given, strict=True))
    return None


def _chosen(outputs: Mapping[str, Any], rows: int, wanted: str | None, classes: int) -> Answers:
    if not outputs:
        raise InputError("the model gives no scores")
    if wanted is not None and wanted not in outputs:
        raise InputError(f"the model has no output {wanted!r}; {suggest(wanted, outputs)}")
    read = {}
    for name, given in outputs.items():
        with suppress(TypeError, ValueError):  # A loss or a hidden state need not have a row for each row.
            read[name] = _scores(_records_as_table(given), rows)
    name = wanted or _likeliest(outputs, read, classes)
    scores = read[name] if name in read else _scores(_records_as_table(outputs[name]), rows)
    labels = {
        other: answers.values
        for other, answers in read.items()
        if (_is_label(other) or other.isdigit()) and _could_be_labels(answers)
    }
    if name in labels:
        return scores
    for other, names in labels.items():  # Each row may list its own classes, often the best first.
        width = names.shape[1]
        one_hot = width == 2 and names.dtype.kind in "biu" and "class" not in other
        ranked = names.shape == scores.values.shape and width > 1 and not one_hot
        if ranked and all(len(set(row)) == width for row in names):
            by_class = [dict(zip(*row, strict=True)) for row in zip(names, scores.values, strict=True)]
            scores = _scores(pd.DataFrame(by_class), rows)
            break
    predicted = (values[:, 0] for values in labels.values() if values.shape[1] == 1)
    return Answers(scores.values, scores.classes, next(predicted, None))


def _likeliest(outputs: Mapping[str, Any], read: Mapping[str, Answers], classes: int) -> str:
    widths = {name: answers.values.shape[1] for name, answers in read.items()}
    names = _scoring(name for name in read if widths[name] > 1) or _scoring(outputs) or list(read or outputs)
    if len(names) > 1:
        single = (name for name in names if widths.get(name) == 1 and (name.isdigit() or _is_label(name)))
        margins = [name for name in single if classes == 2 and not _could_be_labels(read[name])]
        fitting = [name for name in names if widths.get(name) == classes] or margins
        if not fitting and len(wide := [n for n in names if n.isdigit() and widths.get(n, 0) > 1]) == 1:
            return wide[0]  # The rows need not have every class.
        # Logits and their probabilities are one answer.
        alike = len({read[name].values.argmax(1).tobytes() for name in fitting}) == 1 and fitting != margins
        if len(fitting) == 1 or alike:
            return fitting[0]
    if len(names) != 1:
        raise InputError(
            f"the model has the outputs {quoted(outputs)}; name that of the scores with --output-name"
        )
    return names[0]


def _scores(given: Any, rows: int) -> Answers:
    values = as_array(given)
    if rows == 1 and values.ndim < 2:  # It may have been squeezed.
        values = values.reshape(1, -1)
    if values.shape[:1] != (rows,) or values.size == 0 or sum(side > 1 for side in values.shape[1:]) > 1:
        raise InputError(f"for {rows} rows the model must give {rows} rows of scores, not {values.shape}")
    values = values.reshape(rows, -1)
    if values.dtype == object:  # A null among numbers is a NaN, not a word.
        if any(map(pd.api.types.is_list_like, values.flat)):
            raise ValueError("a cell holds several values")
        values = pd.DataFrame(values).fillna(np.nan).infer_objects().to_numpy()
    named = isinstance(given, pd.DataFrame) and given.shape[1] > 1
    # Pandas numbers the columns that nobody named.
    return Answers(values, list(given) if named and not isinstance(given.columns, pd.RangeIndex) else None)


def _could_be_labels(answers: Answers) -> bool:
    return answers.values.dtype.kind != "f" or answers.kind() == "labels"


def _is_label(name: str) -> bool:
    return re.fullmatch(LABEL_NAME, column_key(name)) is not None


def score_outputs(names: Sequence[str]) -> list[str]:
    """Those named like scores, the best first."""
    return list(dict.fromkeys(name for word in SCORE_NAMES for name in names if re.search(word, name, re.I)))


def _scoring(names: Iterable[str]) -> list[str]:
    """Those whose name fits the earliest of `SCORE_NAMES`."""
    names = list(names)
    fitting = ([name for name in names if re.search(word, name, re.I)] for word in SCORE_NAMES)
    return next(filter(None, fitting), [])
