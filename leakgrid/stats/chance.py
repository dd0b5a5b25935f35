"""Has a model learnt anything? A classifier's scores are shaped (rows, classes), and labels index those."""

import numpy as np
from numpy.typing import ArrayLike

from leakgrid.stats.roc import share_beaten

RANDOM_AUC = 0.58
"""A network with random weights sorts real rows by class too, and on average up to about this well."""


def follows_labels(scores: np.ndarray, labels: np.ndarray) -> bool:
    """A class surely gets more on its own rows than on the others."""
    centred = scores - scores.mean(0)
    shares = np.bincount(labels, minlength=scores.shape[1]) / len(labels)
    lift = centred[np.arange(len(labels)), labels] - centred @ shares
    return bool(lift.mean() > 2 * lift.std() / np.sqrt(len(lift)))


def beats_random_weights(probabilities: np.ndarray, labels: np.ndarray) -> bool:
    """It fits the labels better than the classes' shares do, or at least ranks the rows well."""
    shares = np.bincount(labels) / len(labels)
    if np.log(probabilities[np.arange(len(labels)), labels] / shares[labels] + 1e-30).mean() > 0:
        return True
    sides = ((probabilities[:, label], labels == label) for label in np.unique(labels))
    return bool(np.mean([share_beaten(s[own], s[~own]).mean() for s, own in sides]) > RANDOM_AUC)


def is_unchanged(probabilities: np.ndarray, initial: np.ndarray) -> bool:
    """It tells the rows apart just as it did before training, whatever became of its biases."""
    logs = (np.log(each + 1e-30) for each in (probabilities, initial))
    found, before = (each - each.mean(0) - each.mean(1, keepdims=True) + each.mean() for each in logs)
    return bool(np.linalg.norm(found - before) <= 0.1 * np.linalg.norm(before))


def r_squared(values: ArrayLike, targets: ArrayLike) -> np.ndarray:
    """The share of each output's variance that is explained, from (rows, outputs). A constant gives 0.

    >>> r_squared([[1.0], [2.0], [4.0]], [[1.0], [2.0], [3.0]]).tolist()
    [0.5]
    """
    truth = np.asarray(targets, np.float64)
    errors, spread = np.square(np.asarray(values) - truth).mean(0), truth.var(0)
    return 1 - np.divide(errors, spread, out=np.ones_like(spread), where=spread > 0)
