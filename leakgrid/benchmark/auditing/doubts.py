"""Faults of an audit's set-up that would make a leaky model look safe, or a safe one leaky."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from leakgrid.models.scored import Scored
from leakgrid.readers.examples import Inputs
from leakgrid.readers.names import quoted
from leakgrid.reports.ceilings import FEWEST_ROWS
from leakgrid.stats.intervals import Interval

DIFFERENT_IN_KIND = 0.55
"""The model-free AUC that must surely be passed. Honest splits of real data sets often differ a little."""
OVERLAP, MISORDERED = 0.05, 0.2
MOST_CLASSES_MATCHED = 1000


def unlike_in_kind(baseline: Interval | None) -> str | None:
    if baseline is None or baseline.low <= DIFFERENT_IN_KIND:
        return None
    return (
        f"members and non-members differ in kind: with no model at all, their rows are told apart with AUC "
        f"{baseline.value:.2f}, so the attacks measure that difference too; draw both from one population"
    )


def overlap(rows: Inputs, scored: Scored) -> str | None:
    """Rows repeat by chance, but then as often within each side as across the two."""
    keys = _hashes(rows) + scored.labels.astype(np.uint64)
    inside, outside = pd.Series(keys[scored.members]), pd.Series(keys[~scored.members])
    among_members, among_others = (side.duplicated(keep=False).mean() for side in (inside, outside))
    # Members may be oversampled, so the non-members give a second estimate, for a side of the members' size.
    usual = min(among_members, 1 - (1 - among_others) ** max(1, len(inside) / len(outside)))
    shared = outside.isin(inside).mean()
    if shared - usual <= OVERLAP + 1 / np.sqrt(min(len(inside), len(outside))):
        return None
    return f"{shared:.0%} of the non-members are also among the members, which hides leakage; remove them"


def misordered(scored: Scored) -> str | None:
    count = len(scored.classes)
    if count > MOST_CLASSES_MATCHED:
        return None
    pairs = (scored.probabilities.argmax(1) * count + scored.labels)[scored.members]
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count) / len(pairs)
    columns, classes = linear_sum_assignment(confusion, maximize=True)
    best, given = confusion[columns, classes].sum(), confusion.trace()
    # Renaming the columns of a model that knows nothing gains something too.
    chance = confusion.sum(0).max() + np.sqrt(2 * count / len(pairs))
    if best - max(given, chance) <= MISORDERED / 4 or best - given <= MISORDERED:
        return None
    return (
        f"the model is right on {given:.0%} of its members, but on {best:.0%} if its classes are in the "
        f"order {quoted(scored.classes[place] for place in classes)}; check their order"
    )


def no_better_than_chance(scored: Scored) -> str | None:
    scores, labels = scored.probabilities[scored.members], scored.labels[scored.members]
    # Each score's excess over its column's mean, less what a row of any label would get.
    centred = scores - scores.mean(0)
    lift = centred[np.arange(len(labels)), labels] - centred @ (
        np.bincount(labels, minlength=len(scores.T)) / len(labels)
    )
    if lift.mean() > 2 * lift.std() / np.sqrt(len(lift)) or np.ptp(labels) == 0 or len(labels) < FEWEST_ROWS:
        return None
    return (
        "the model does no better than chance on its own members: "
        "check that the inputs are prepared as they were in training"
    )


def _hashes(rows: Inputs) -> np.ndarray:
    """Of the rows as float32, so that a copy in another precision is still a copy."""
    if isinstance(rows, pd.DataFrame) or rows.dtype.kind not in "biuf" or rows[0].size < 100:
        table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows.reshape(len(rows), -1))
        table = table.astype(dict.fromkeys(table.columns[table.dtypes == np.dtype(object)], str))
        table = table.astype(dict.fromkeys(table.columns[table.dtypes == np.dtype(float)], np.float32))
        return pd.util.hash_pandas_object(table, index=False).to_numpy()
    return np.array([hash(row.astype(np.float32).tobytes()) for row in rows]).astype(np.uint64)
