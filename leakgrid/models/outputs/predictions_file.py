"""A table of predictions: `member`, `label`, and one score column per class, headed by the class's name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from leakgrid.core.notice import Notice
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.answers import Answers, Kind, Where, add_up, label_codes, refuse_rows
from leakgrid.models.outputs.multi_target import (
    OFF,
    ON,
    binary_values,
    by_target,
    label_sets,
    regression_targets,
)
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.readers.groups import cells_named, columns_named, grouping, label_cells
from leakgrid.readers.limits import MOST_CLASSES
from leakgrid.readers.names import (
    are_whole,
    as_text,
    classes_of,
    codes_of,
    column_key,
    find,
    quoted,
    without_affix,
)
from leakgrid.readers.persons import person_codes, person_names
from leakgrid.readers.tables import numbers, read_table, tidy, with_labels
from leakgrid.utils.errors import InputError

MEMBER = "member"
INSIDE = (*ON, "member", "in", "train")
OUTSIDE = (*OFF, "non-member", "non_member", "nonmember", "out", "test")
PREDICTED = ("prediction", "predicted", "pred", "predictedlabel", "ypred")
FIGURES = "loss|nll|entropy|confidence|prob|score|margin|weight|error|latency|seconds"
"""In the headings of what is often saved beside the scores."""
FOR_REGRESSORS = "for a regressor, give --outputs values"


def read_predictions(source: Path | pd.DataFrame, options: PredictionOptions) -> Predictions:
    name = source.name if isinstance(source, Path) else "the predictions"
    people = [options.person] if options.person else []

    def read(keys: list[str]) -> pd.DataFrame:
        keys = [MEMBER, *keys, *people]
        return read_table(source, keys) if isinstance(source, Path) else tidy(source, keys, name)

    table, targets = with_labels(read, options.label)
    places = table.index

    def where(row: int) -> str:
        return f"{name}, row {places[row]}"

    _refuse_gaps(table[[MEMBER, *targets]], where)
    members = _members(table[MEMBER].to_numpy(), name, where)
    described = [column for group in options.groups for column in columns_named(table, group, name)]
    outputs = table.drop(columns=[MEMBER, *targets, *people, *described])
    if outputs.shape[1] == 0:
        raise InputError(f"{name} has no score column; it needs one per class, headed by the class's name")
    if options.outputs == "values" or len(targets) > 1:
        options.refuse(("classes",), "each column of --label has one prediction")
        found = _of_targets(outputs, table[targets], members, options.outputs or "probabilities", name, where)
    else:
        written = (lambda column: read([*targets, column])[column]) if isinstance(source, Path) else None
        found = _of_classes(outputs, table[targets[0]].to_numpy(), members, options, name, where, written)
    if options.person:
        found = replace(found, persons=person_codes(person_names(table[options.person], where)))
    if options.groups:
        table = table.assign(**{target: label_cells(table[target].to_numpy()) for target in targets})
    groups = [grouping(group, cells_named(table, group, name)) for group in options.groups]
    ignored = {"Columns ignored": quoted(found.unread.columns)} if found.unread.size else {}
    facts = {"Model": "a table of predictions"} | ignored | found.facts
    return replace(found, facts=facts, places=places, groups=groups)


def _of_targets(
    outputs: pd.DataFrame, labels: pd.DataFrame, members: np.ndarray, kind: Kind, name: str, where: Where
) -> Predictions:
    targets = tuple(labels.columns)
    headings = {target: heading for heading, target in without_affix(list(outputs), targets).items()}
    for target in targets[:1] if len(targets) == 1 else ():
        named = [heading for heading in outputs if re.search("pred|hat|fitted|estimate", str(heading), re.I)]
        headings[target] = _predicted(outputs) or (named[0] if len(named) == 1 else None)
    if None in (chosen := [headings.get(target) for target in targets]):
        wanted = ["prediction"] if len(targets) == 1 else [f"pred_{target}" for target in targets]
        raise InputError(f"{name} needs its predictions under {quoted(wanted)}; it has {quoted(outputs)}")
    _refuse_gaps(used := outputs[chosen], where)
    given = labels.to_numpy()
    truth = regression_targets(given, targets, where) if kind == "values" else label_sets(given, where)
    answers = by_target(Answers(used.to_numpy()), kind, targets, where)
    unread = outputs.drop(columns=used.columns)
    return Predictions(answers, truth, members, targets, kind, where, unread=unread)


def _of_classes(
    outputs: pd.DataFrame,
    labels: np.ndarray,
    members: np.ndarray,
    options: PredictionOptions,
    name: str,
    where: Where,
    as_written: Callable[[str], pd.Series] | None,
) -> Predictions:
    if (count := len(pd.unique(labels))) > MOST_CLASSES:
        raise InputError(
            f"{name} has {count:,} different labels, and the limit is {MOST_CLASSES:,}; {FOR_REGRESSORS}"
        )
    kind, classes = options.outputs or "probabilities", options.classes
    warning, renamed = None, {}
    if kind == "labels" and (column := _predicted(outputs)) is not None:
        used = outputs[[column]]
        if as_written:
            # Read as a number, the class "01" would become 1, and the class "None" a gap.
            written = as_written(column)
            if (is_label := codes_of(written.to_numpy(), classes_of(labels)) >= 0).any():
                used = written.astype(object).where(is_label, used[column]).to_frame()
        answers = Answers(used.to_numpy())
    else:
        renamed = _renamed(list(outputs.columns), labels, classes)
        scores = outputs[list(renamed)].rename(columns=renamed) if renamed else outputs
        if classes and ((places := find(classes, list(scores.columns))) < 0).any():
            raise InputError(f"{name} has no score column {quoted([classes[int(places.argmin())]])}")
        used = scores.iloc[:, places] if classes else _score_columns(scores, labels, kind, name, where)
        used = used.apply(numbers, name=name)
        column = _predicted(outputs) if outputs.shape[1] > used.shape[1] else None
        predicted = None if column is None or column in used else outputs[column].to_numpy()
        answers = Answers(used.to_numpy(np.float64, na_value=np.nan), list(used.columns), predicted)
        outputs = outputs.rename(columns=renamed)
    _refuse_gaps(used, where)
    named = tuple(classes) if classes and answers.classes is None else answers.class_names(kind, labels)
    if len(named) < 2:
        raise InputError(f"{name} has only one class, {quoted(named)}; it needs a score column for each")
    facts, codes = {}, label_codes(labels, named, where)
    if unseen := [named[place] for place in np.flatnonzero(np.bincount(codes, minlength=len(named)) == 0)]:
        facts["Classes that no row has"] = quoted(unseen)
        if kind == "logits" and not (classes or renamed or are_whole(named)):
            warning = Notice(
                "unseen class",
                "no row has the label {labels}, so that column may not be a class; give --classes",
                labels=quoted(unseen),
            )
    probabilities = answers.probabilities(kind, named, where)
    logits = answers.logits(kind, probabilities)
    warning = answers.contradiction(kind, probabilities, named) or warning
    unread = outputs.drop(columns=used.columns)
    return Predictions(
        probabilities, codes, members, named, kind, where, logits, facts, warning=warning, unread=unread
    )


def _members(cells: np.ndarray, name: str, where: Where) -> np.ndarray:
    flags, advice = binary_values(cells, INSIDE, OUTSIDE), "write 1 or 0, or True or False"
    refuse_rows(np.isnan(flags), where, lambda row: f"member is {quoted([cells[row]])}; {advice}")
    if (members := flags == 1).all() or not members.any():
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
    outputs: pd.DataFrame, labels: np.ndarray, kind: Kind, name: str, where: Where
) -> pd.DataFrame:
    """Those that a label names, and those that can only be classes which no row has."""
    headings = list(outputs.columns)
    unnamed = kind != "labels" and (codes_of(labels, headings) < 0).all()
    if unnamed and (lone := _predicted(outputs)) is not None:
        raise InputError(
            f"{name} has the one column {quoted([lone])}, but needs one for each class: "
            f"{quoted(classes_of(labels))}. If it holds predicted labels, give --outputs labels; "
            f"{FOR_REGRESSORS}"
        )
    if unnamed and len(pd.unique(labels)) > len(headings):
        raise InputError(
            f"{name} needs a score column for each of its labels, {quoted(classes_of(labels))}, but has "
            f"{quoted(headings)}; {FOR_REGRESSORS}"
        )
    codes = label_codes(labels, list(map(as_text, headings)), where)
    claimed = [headings[place] for place in np.unique(codes)]
    scores = outputs[claimed].apply(numbers, name=name)
    _refuse_gaps(scores, where)
    others = [column for column in headings if column not in claimed]
    if are_whole(map(as_text, claimed)):
        unseen = [column for column in others if are_whole([as_text(column)])]
    else:
        unseen = [column for column in others if _could_be_scores(outputs[column], kind)]
        if unseen and kind != "logits" and len(claimed) > 1 and add_up(scores.to_numpy(np.float64)).all():
            unseen = []
    return outputs[[column for column in headings if column in claimed + unseen]]


def _could_be_scores(column: pd.Series, kind: Kind) -> bool:
    """An identifier, a fold number or each row's loss must not pass for a class."""
    is_figure = re.search(FIGURES, str(column.name), re.I) and column.nunique() > 1
    if is_figure or not pd.api.types.is_numeric_dtype(column):
        return False
    values = column.dropna()
    return bool((values % 1 != 0).any() if kind == "logits" else len(values) and values.between(0, 1).all())


def _refuse_gaps(table: pd.DataFrame, where: Where) -> None:
    if (gaps := table.isna().to_numpy()).any():
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        heading = quoted([table.columns[column]])
        raise InputError(f"{where(int(row))}, column {heading}: the value is empty or NaN")
