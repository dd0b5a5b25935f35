"""Outputs that do not fit the model's own members. It was asked wrongly, so the attacks see nothing."""

import numpy as np

from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.games.membership.limits import FEWEST_ROWS
from leakgrid.models.outputs.predictions_file import Predictions
from leakgrid.readers.names import quoted
from leakgrid.stats.chance import follows_labels, r_squared

MISORDERED = 0.2
MOST_BIAS = 1.0
"""Of a regressor's mean error on its members, in deviations of that error."""
MOST_CLASSES_MATCHED = 1000


def misordered(predictions: Predictions) -> Notice | None:
    count = len(predictions.classes)
    if count > MOST_CLASSES_MATCHED:
        return None
    pairs = (predictions.probabilities.argmax(1) * count + predictions.labels)[predictions.members]
    confusion = np.bincount(pairs, minlength=count**2).reshape(count, count) / len(pairs)
    swapped = _are_swapped(confusion * len(pairs))
    if confusion.max(1).sum() - confusion.trace() <= MISORDERED and not swapped:
        return None  # No order can gain enough, which spares a slow import.
    from scipy.optimize import linear_sum_assignment

    columns, classes = linear_sum_assignment(confusion, maximize=True)
    best, given = confusion[columns, classes].sum(), confusion.trace()
    # Renaming the columns of a model that knows nothing gains something too.
    chance = confusion.sum(0).max() + np.sqrt(2 * count / len(pairs))
    if (best - max(given, chance) <= MISORDERED / 4 or best - given <= MISORDERED) and not swapped:
        return None
    return Notice(
        "misordered",
        "the model is right on {given:.0%} of its members, but on {best:.0%} if its classes are in the "
        "order {order}; check their order",
        given=given,
        best=best,
        order=quoted(predictions.classes[place] for place in classes),
    )


def _are_swapped(counts: np.ndarray) -> bool:
    """Whether some classes, however small, are mostly taken for one another. No weak model does that."""
    usual, sizes = counts.argmax(0), counts.sum(0)
    mistaken = (usual != np.arange(len(usual))) & (counts.max(0) > sizes / 2 + 1.5 * sizes**0.5)
    while (mistaken != (within := mistaken & mistaken[usual])).any():
        mistaken = within
    return bool(mistaken.any())


def off_target(predictions: Predictions) -> Notice | None:
    """For one number for each target. Other units, or another order, would make every residual large."""
    answers, truth = (each[predictions.members] for each in (predictions.probabilities, predictions.labels))
    if len(truth) < FEWEST_ROWS:
        return None
    explained = r_squared(answers, truth)
    if predictions.kind == "values":
        errors = answers - truth
        # An offset may spoil no more than part of the fit, and still drown what the model memorised.
        biased = np.abs(errors.mean(0)) > MOST_BIAS * errors.std(0) + 1e-6 * truth.std(0)
        unfit = explained.mean() <= 0 or explained.min() < -0.2 or biased.any()
    else:
        unfit = ((answers - answers.mean(0)) * truth).mean() <= 0.01 * truth.var(0).mean()
    if not unfit:
        return None
    return Notice(
        "off target",
        "the model's outputs do not fit its own members' targets (R² {r2:.2f}): check that the inputs are "
        "prepared as they were in training, and that the targets are in its units and its order",
        r2=explained.min(),
    )


def no_better_than_chance(predictions: Predictions) -> Notice | None:
    scores, labels = predictions.probabilities[predictions.members], predictions.labels[predictions.members]
    if len(labels) < FEWEST_ROWS or np.ptp(labels) == 0 or follows_labels(scores, labels):
        return None
    return Notice(
        UNLEARNT,
        "the model does no better than chance on its own members: check that the inputs are prepared as "
        "they were in training",
    )
