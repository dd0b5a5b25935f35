"""A model's own labels, set against our reading of its scores.

A tuned threshold or a calibration parts the label from the highest score on many rows, and for good reason.
So a reading is wrong only if a class's scores are no higher where the model names that class.
"""

import numpy as np
import pandas as pd

FEWEST = 10
NEARLY_ALL = 0.98


def contradicted(probabilities: np.ndarray, predicted: np.ndarray) -> bool:
    agreement = (probabilities.argmax(1) == predicted).mean()
    if agreement > 0.9 or len(predicted) < FEWEST:
        return False
    fewest = FEWEST if agreement > 0.05 else 1
    counts = np.bincount(predicted)
    if not (named := np.flatnonzero((fewest <= counts) & (counts <= len(predicted) - fewest))).size:
        return fewest == 1
    return any(_auc(probabilities[:, code], predicted == code) < 0.6 for code in named)


def inferred_order(probabilities: np.ndarray, predicted: np.ndarray) -> np.ndarray | None:
    """The column of each class, if another order of the columns gives the model's labels."""
    top, count = probabilities.argmax(1), probabilities.shape[1]
    if (top == predicted).mean() >= NEARLY_ALL or len(predicted) < FEWEST:
        return None
    from scipy.optimize import linear_sum_assignment

    confusion = np.bincount(predicted * count + top, minlength=count**2).reshape(count, count)
    order = linear_sum_assignment(confusion, maximize=True)[1]
    agrees = order[predicted] == top
    # For each label, because a low threshold gives nearly every row the label of its lower score.
    worst = pd.Series(agrees).groupby(predicted).mean().min()
    return order if agrees.mean() >= NEARLY_ALL and worst > 0.5 else None


def is_confidence(scores: np.ndarray, predicted: np.ndarray, classes: int) -> bool:
    """Whether a single score belongs to the label beside it, and not to the second of two classes."""
    return bool(classes > 2 or scores.min() >= 0.5 or no_threshold(scores, predicted))


def no_threshold(scores: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether no threshold separates the scores of two labels."""
    return bool(
        np.ptp(predicted) and 1 - NEARLY_ALL < _auc(scores, predicted == predicted.max()) < NEARLY_ALL
    )


def from_top_label(top: np.ndarray, confidence: np.ndarray, classes: int) -> np.ndarray:
    """Probabilities from a label and its confidence. The other classes share the rest evenly."""
    confidence = confidence[:, None]
    return np.where(top[:, None] == np.arange(classes), confidence, (1 - confidence) / max(1, classes - 1))


def _auc(scores: np.ndarray, named: np.ndarray) -> float:
    """The chance that a named row scores above another."""
    ranks = pd.Series(scores).rank().to_numpy()
    return 0.5 + (ranks[named].mean() - ranks[~named].mean()) / len(ranks)
