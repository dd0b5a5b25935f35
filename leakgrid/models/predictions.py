"""A table of predictions: `member`, `label`, and one score column per class, headed by the class's name."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from leakgrid.core.errors import InputError
from leakgrid.models.outputs import Answers, Kind, Where, add_up, label_codes
from leakgrid.models.scored import Predictions
from leakgrid.readers.limits import MOST_CLASSES, refuse_beyond
from leakgrid.readers.names import (
    are_whole,
    as_text,
    classes_of,
    codes_of,
    column_key,
    find,
    label_key,
    quoted,
    without_affix,
)
from leakgrid.readers.tables import numbers, read_table, tidy

MEMBER = "member"
INSIDE = ("1", "yes", "y", "t", "member", "in", "train")
OUTSIDE = ("0", "no", "n", "f", "non-member", "non_member", "nonmember", "out", "test")
PREDICTED = ("prediction", "predicted", "pred", "predictedlabel", "ypred")
FIGURES = "loss|nll|entropy|confidence|prob|score|margin|weight|error|latency|seconds"
"""In the headings of what is often saved beside the scores."""


def read_predictions(
    source: Path | pd.DataFrame, label: str, kind: Kind, classes: Sequence[str] | None = None
) -> Predictions:
    if isinstance(source, Path):
        name, table = source.name, read_table(source, [MEMBER, label])
    else:
        name, table = "the predictions", tidy(source, [MEMBER, label], "the predictions")
    places = table.index

    def where(row: int) -> str:
        return f"{name}, row {places[row]}"

    _refuse_gaps(table[[MEMBER, label]], where)
    members, labels = _members(table[MEMBER], name, where), table[label].to_numpy()
    refuse_beyond(MOST_CLASSES, len(pd.unique(labels)), "different labels", name)
    outputs = table.drop(columns=[MEMBER, label])
    if outputs.shape[1] == 0:
        raise InputError(f"{name} has no score column; it needs one per class, headed by the class's name")
    doubt, renamed = None, {}
    if kind == "labels" and (column := _predicted(outputs)) is not None:
        used = outputs[[column]]
        if isinstance(source, Path):
            # Read as a number, the class "01" would become 1, and the class "None" a gap.
            written = read_table(source, [MEMBER, label, column])[column]
            if (is_label := codes_of(written.to_numpy(), classes_of(labels)) >= 0).any():
                used = written.astype(object).where(is_label, used[column]).to_frame()
        answers = Answers(used.to_numpy())
    else:
        renamed = _renamed(list(outputs.columns), labels, classes)
        scores = outputs[list(renamed)].rename(columns=renamed) if renamed else outputs
        used = _score_columns(scores, labels, kind, classes, name, where)
        column = _predicted(outputs) if outputs.shape[1] > used.shape[1] else None
        said = None if column is None or column in used else outputs[column].to_numpy()
        answers = Answers(used.to_numpy(np.float64, na_value=np.nan), list(used.columns), said)
        outputs = outputs.rename(columns=renamed)
    _refuse_gaps(used, where)
    named = tuple(classes) if classes and answers.classes is None else answers.class_names(kind, labels)
    if len(named) < 2:
        raise InputError(f"{name} has only one class, {quoted(named)}; it needs a score column for each")
    facts = {"Model": "a table of predictions"}
    if ignored := [column for column in outputs.columns if column not in used.columns]:
        facts["Columns ignored"] = quoted(ignored)
    codes = label_codes(labels, named, where)
    if unseen := [named[place] for place in np.flatnonzero(np.bincount(codes, minlength=len(named)) == 0)]:
        facts["Classes that no row has"] = quoted(unseen)
        if kind == "logits" and not (classes or renamed or are_whole(named)):
            doubt = (
                f"no row has the label {quoted(unseen)}, so that column may not be a class; give --classes"
            )
    probabilities = answers.probabilities(kind, named, where)
    logits, doubt = (
        answers.logits(kind, probabilities),
        answers.contradiction(kind, probabilities, named) or doubt,
    )
    return Predictions(probabilities, codes, members, named, kind, where, logits, facts, doubt=doubt)


def _members(column: pd.Series, name: str, where: Where) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    words = [label_key(as_text(value)) for value in distinct]
    if (unknown := ~np.isin(words, INSIDE + OUTSIDE)[codes]).any():
        row = int(unknown.argmax())
        raise InputError(
            f"{where(row)}: member is {quoted([column.iloc[row]])}; write 1 or 0, or True or False"
        )
    members = np.isin(words, INSIDE)[codes]
    if members.all() or not members.any():
        lacking = "non-members (0)" if members.all() else "members (1)"
        raise InputError(f"{name} has no {lacking} in its column 'member'; an audit compares the two")
    return members


def _predicted(outputs: pd.DataFrame) -> str | None:
    """The column of predicted labels, unless they are one-hot."""
    if outputs.shape[1] == 1:
        return outputs.columns[0]
    return next((column for column in outputs.columns if column_key(str(column)) in PREDICTED), None)


def _renamed(headings: list[str], labels: np.ndarray, classes: Sequence[str] | None) -> dict[str, str]:
    """The class of each heading such as prob_cat. Those such as prob_0 may count through `classes`."""
    renamed = without_affix(headings, classes or classes_of(labels))
    if renamed or not classes or (find(classes, headings) >= 0).any():
        return renamed
    places = {str(place): name for place, name in enumerate(classes)}
    numbered = without_affix(headings, list(places)) or {h: str(h) for h in headings if are_whole([str(h)])}
    return {h: places[n] for h, n in numbered.items()} if set(numbered.values()) == set(places) else {}


def _score_columns(
    outputs: pd.DataFrame,
    labels: np.ndarray,
    kind: Kind,
    classes: Sequence[str] | None,
    name: str,
    where: Where,
) -> pd.DataFrame:
    """Those that a label names, and those that can only be classes which no row has."""
    headings = list(outputs.columns)
    if classes is not None:
        if ((places := find(classes, headings)) < 0).any():
            raise InputError(f"{name} has no score column {quoted([classes[int(places.argmin())]])}")
        return outputs.iloc[:, places].apply(numbers, name=name)
    if len(headings) == 1 and kind != "labels" and (codes_of(labels, headings) < 0).all():
        raise InputError(
            f"{name} has the one column {quoted(headings)}, but needs one for each class: "
            f"{quoted(classes_of(labels))}. If it holds predicted labels, give --outputs labels"
        )
    claimed = [
        headings[place] for place in np.unique(label_codes(labels, list(map(as_text, headings)), where))
    ]
    scores = outputs[claimed].apply(numbers, name=name)
    _refuse_gaps(scores, where)
    numbered = are_whole(map(as_text, claimed))
    others = [column for column in headings if column not in claimed]
    if numbered:
        unseen = [column for column in others if are_whole([as_text(column)])]
    else:
        unseen = [column for column in others if _could_be_scores(outputs[column], kind)]
        if unseen and kind != "logits" and len(claimed) > 1 and _complete(scores):
            unseen = []
    return outputs[[column for column in headings if column in claimed + unseen]].apply(numbers, name=name)


def _could_be_scores(column: pd.Series, kind: Kind) -> bool:
    """An identifier, a fold number or each row's loss must not pass for a class."""
    is_figure = re.search(FIGURES, str(column.name), re.I) and column.nunique() > 1
    if is_figure or not pd.api.types.is_numeric_dtype(column):
        return False
    values = column.dropna()
    return bool((values % 1 != 0).any() if kind == "logits" else len(values) and values.between(0, 1).all())


def _complete(scores: pd.DataFrame) -> bool:
    return bool(add_up(scores.to_numpy(np.float64)).all())


def _refuse_gaps(table: pd.DataFrame, where: Where) -> None:
    if (gaps := table.isna().to_numpy()).any():
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"{where(int(row))}, column {quoted([table.columns[column]])}: the value is empty or NaN"
        )
