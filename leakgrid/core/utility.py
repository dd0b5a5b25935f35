"""How useful a model is, and for whom: its accuracy with an interval, and within each class and group."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from torch import Tensor

from leakgrid.core.data import Data, Grouping
from leakgrid.core.metric import ACCURACY, COMMONEST
from leakgrid.core.record import Record
from leakgrid.stats.intervals import Interval, effective_count, rate_interval

CLASS = ""
"""In place of a column, for the groups that are the classes. A class's accuracy is its recall."""


class Right(NamedTuple):
    rows: int
    interval: Interval


class Details(TypedDict):
    own_data: bool
    groups: list[tuple[str, str, int, Interval]]
    """For each class and group that has evaluation rows: its column, value, rows and accuracy."""


def beside_accuracy(accuracy: float, data: Data) -> dict[str, float]:
    """Its interval, and what the commonest class scores. A record of text counts as one trial."""
    labels = data.evaluation.labels
    if not len(labels):
        return {}
    columns = ACCURACY.columns(_rate(accuracy, np.ones(len(labels), bool), data))
    if labels.ndim == 1:
        columns[COMMONEST.column] = labels.bincount().max().item() / len(labels)
    return columns


def who_is_right(hits: Tensor, data: Data, groupings: Sequence[Grouping]) -> Details:
    """`hits` are those of the evaluation rows, with whose codes those of the `groupings` end."""
    right, found = hits.numpy(), []
    for grouping in (Grouping(CLASS, data.classes, data.evaluation.labels.numpy()), *groupings):
        codes = grouping.codes[-len(right) :]
        for code in np.unique(codes):
            rows = codes == code
            found.append(
                (
                    grouping.column,
                    grouping.values[code],
                    int(rows.sum()),
                    _rate(right[rows].mean(), rows, data),
                )
            )
    return Details(own_data=data.own_file, groups=found)


def accuracies(record: Record) -> dict[tuple[str, str], Right]:
    """By column and value."""
    groups = record.details.get("utility", {}).get("groups", [])
    return {(column, value): Right(rows, Interval(*figures)) for column, value, rows, figures in groups}


def _rate(share: float, rows: np.ndarray, data: Data) -> Interval:
    count = effective_count(rows, data.evaluation_persons)
    return rate_interval(share * count, count)._replace(value=float(share))
