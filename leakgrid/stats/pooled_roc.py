"""The ROC curve of guesses about the same rows in several models, which are not independent.

Some rows are easier than others in every model, and some models leak more on every row. So rows and models
are both resampled (Owen's pigeonhole bootstrap, 2007), which errs on the wide side.
"""

import numpy as np
from numpy.typing import ArrayLike

from leakgrid.stats.intervals import Interval, rate_interval
from leakgrid.stats.roc import Roc

DRAWS = 1000
FEWEST_ACCUSED = 3
"""With so many non-members above the threshold, the bootstrap alone gives the rate's lower end."""


def pooled_figures(
    scores: np.ndarray, members: np.ndarray, families: ArrayLike, fpr: float, confidence: float = 0.95
) -> tuple[Interval, Interval]:
    """The AUC, and the true-positive rate at `fpr` with ties broken by lot.

    Scores and members are shaped (models, rows). Models of one family are resampled together.
    """
    inside, family = members.ravel(), np.unique(families, return_inverse=True)[1]
    independent, level = Roc(scores.ravel(), inside), np.unique(-scores.ravel(), return_inverse=True)[1]
    rows, draws = scores.shape[1], np.random.default_rng(0)

    def figures(weights: np.ndarray) -> tuple[float, float]:
        true, false = (
            np.append(0, np.bincount(level, weights * side).cumsum()) for side in (inside, ~inside)
        )
        if not (true[-1] and false[-1]):
            return np.nan, np.nan
        true, false = true / true[-1], false / false[-1]
        return np.diff(false) @ (true[1:] + true[:-1]) / 2, np.interp(fpr + 1e-12, false, true)

    def counts(size: int) -> np.ndarray:
        return np.bincount(draws.integers(size, size=size), minlength=size)

    resampled = [
        figures(np.outer(counts(family.max() + 1)[family], counts(rows)).ravel()) for _ in range(DRAWS)
    ]
    lows, highs = np.nanquantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    # A bootstrap cannot see a sort of row that the sample missed, or place a threshold on few rows.
    unseen = rate_interval(0, rows, confidence).high
    least = [independent.auc(confidence), independent.tpr_at(fpr, confidence)]
    if fpr * independent.non_members >= FEWEST_ACCUSED:
        least[1] = least[1]._replace(low=1.0)
    auc, tpr = (
        Interval(float(value), float(min(low, own.low, 1 - unseen)), float(max(high, own.high, unseen)))
        for value, low, high, own in zip(figures(np.ones(len(level))), lows, highs, least, strict=True)
    )
    return auc, tpr
