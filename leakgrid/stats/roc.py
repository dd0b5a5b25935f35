"""How well scores tell members from non-members. Higher scores mean member, and tied scores stay together."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from leakgrid.stats.intervals import Interval, effective_count, rate_interval

DRAWS = 1000
FEWEST_ACCUSED = 3
"""With so many non-members above the threshold, the bootstrap alone gives the rate's lower end."""


class Roc:
    """The ROC curve, as counts: at each threshold, how many rows of either kind score that or more.

    With each row's person in `persons`, the intervals are only as narrow as the number of people allows.
    """

    def __init__(self, scores: ArrayLike, members: ArrayLike, persons: ArrayLike | None = None) -> None:
        values, inside = np.asarray(scores, np.float64), np.asarray(members, bool)
        if values.ndim != 1 or values.shape != inside.shape:
            raise ValueError("there must be one score per row")
        if not np.isfinite(values).all():
            raise ValueError(f"the score of row {np.flatnonzero(~np.isfinite(values))[0]} is not finite")
        if inside.all() or not inside.any():
            raise ValueError("both members and non-members are needed")
        levels, level = np.unique(-values, return_inverse=True)
        self.true_positives, self.false_positives = (
            np.concatenate([[0], np.bincount(level[side], minlength=len(levels)).cumsum()])
            for side in (inside, ~inside)
        )
        self.members, self.non_members = int(self.true_positives[-1]), int(self.false_positives[-1])
        self._independent = effective_count(inside, persons), effective_count(~inside, persons)

    def auc(self, confidence: float = 0.95) -> Interval:
        """The area under the curve, with an interval that stays honest on few rows and at the extremes.

        It is the wider of DeLong's interval, which collapses when the rows separate perfectly, and Newcombe's
        score interval, which assumes a shape for the scores.
        """
        tpr, fpr = self.true_positives / self.members, self.false_positives / self.non_members
        beaten, beating = 1 - (fpr[1:] + fpr[:-1]) / 2, (tpr[1:] + tpr[:-1]) / 2
        area = float(np.diff(tpr) @ beaten)
        members, others = self._independent
        variance = np.diff(tpr) @ (beaten - area) ** 2 / max(members - 1, 1)
        variance += np.diff(fpr) @ (beating - area) ** 2 / max(others - 1, 1)
        z = special.ndtri((1 + confidence) / 2)

        trial = np.linspace(0, 1, 100_001)
        size = (members + others) / 2
        shape = 1 + (size - 1) * ((1 - trial) / (2 - trial) + trial / (1 + trial))
        spread = np.sqrt(np.maximum(trial * (1 - trial) * shape / (members * others), variance))
        plausible = np.append(trial[np.abs(trial - area) <= z * spread], area)
        return Interval(area, float(plausible.min()), float(plausible.max()))

    def tpr_at(self, fpr: float, confidence: float = 0.95) -> Interval:
        """The true-positive rate at no more than that false-positive rate.

        The threshold is itself estimated, so each end of the interval first moves it as far as chance allows.
        With too few non-members to place it, the upper end is 1. That end also lets ties be broken by lot.
        """
        confidence = (1 + confidence) / 2  # The threshold and the members' rate share the chance of an error.
        # The binomial's quantiles, without the slow import of scipy.stats.
        members, others = self._independent
        tails = (1 - confidence) / 2, (1 + confidence) / 2
        fewest, most = (
            bisect_left(range(others + 1), tail, key=lambda k: special.bdtr(k, others, fpr)) for tail in tails
        )
        found = self._true_positives_within(np.floor(fpr * self.non_members + 1e-9))
        least = self._true_positives_within((fewest - 1) * self.non_members / others)
        greatest = self._true_positives_by_lot(most * self.non_members / others)
        low = rate_interval(least * members / self.members, members, confidence).low
        high = rate_interval(greatest * members / self.members, members, confidence).high
        return Interval(found / self.members, low, high if fpr * others >= 1 else 1.0)

    def hidden_by_ties(self, fpr: float) -> float:
        """The further share of members found at that rate if ties at the threshold are broken by lot."""
        allowed = np.floor(fpr * self.non_members + 1e-9)
        return (self._true_positives_by_lot(allowed) - self._true_positives_within(allowed)) / self.members

    def log_curve(self, points: int = 40) -> list[tuple[float, float]]:
        """(false-positive rate, true-positive rate), spaced evenly on a logarithmic axis."""
        allowed = np.unique(np.geomspace(1, self.non_members, points).round())
        return [(float(n / self.non_members), self._true_positives_within(n) / self.members) for n in allowed]

    def _true_positives_within(self, false_positives: float) -> int:
        place = np.searchsorted(self.false_positives, false_positives, side="right") - 1
        return int(self.true_positives[max(int(place), 0)])

    def _true_positives_by_lot(self, false_positives: float) -> int:
        place = int(np.searchsorted(self.false_positives, false_positives, side="right")) - 1
        tie = slice(place, place + 2)
        return round(float(np.interp(false_positives, self.false_positives[tie], self.true_positives[tie])))


def share_beaten(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of the others that are lower. A tie counts as half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def auc_difference(first: ArrayLike, second: ArrayLike, members: ArrayLike) -> Interval:
    """The first AUC less the second, for two scores of the same rows (DeLong et al., 1988)."""
    inside, sides = np.asarray(members, bool), []
    for side in (inside, ~inside):
        ours, theirs = (share_beaten(s[side], s[~side]) for s in (np.asarray(first), np.asarray(second)))
        sides.append(ours - theirs)
    value = float(sides[0].mean())
    variance = sum(side.var(ddof=1) / len(side) if len(side) > 1 else np.inf for side in sides)
    half = float(special.ndtri(0.975) * np.sqrt(variance))
    return Interval(value, value - half, value + half)


def pooled_figures(
    scores: np.ndarray, members: np.ndarray, families: ArrayLike, fpr: float, confidence: float = 0.95
) -> tuple[Interval, Interval]:
    """The AUC of several models on the same rows, and the true-positive rate at `fpr`, ties broken by lot.

    Scores and members are shaped (models, rows). Some rows are easier than others in every model, and some
    models leak more on every row. So rows and families of models are both resampled (Owen's pigeonhole
    bootstrap, 2007), which errs on the wide side.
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
