"""Does a given model answer as its reference models do?

If the user's recipe and rows are the model's, the model is just one more reference. So each figure here is
taken for every model alike, against the other references and row by row, and the given model must not stand
out among them. Arrays are shaped (models, rows), with the given model first.
"""

import numpy as np
from scipy import special

from leakgrid.core.notice import Notice

FALSE_ALARMS = 0.002
"""For each figure and direction, if the references' figures are normal."""
MOST_DEVIATIONS = 5.0
"""Few references give a poor estimate of their spread, which must not excuse any difference."""
FEWEST_ROWS = 30
ADVICE = (
    "give every row that it was trained on as --members, no such row as --non-members, and a --train that "
    "repeats its whole recipe; if the members are only a sample, say so with --trained-on"
)
OTHER_ANSWERS = (
    "the model and its references were not trained alike: its answers on {name} are unlike theirs (its fit "
    "to their labels is {own:.3f} on average, against {theirs:.3f}); {advice}"
)


def unlike(own: np.ndarray, inside: np.ndarray) -> Notice | None:
    """Why not, if so. `own` is each row's fit to its label, from 0 to 1, and `inside` who trained on it."""
    sides = {"members": inside, "non-members": ~inside}
    signals = own, np.arcsinh(special.logit(own.clip(1e-7, 1 - 1e-7))) / 4
    for name, side in sides.items():
        for signal in signals:
            levels, distances = _differences(signal, side)
            # Lopsided sides tie the references' distances together, which understates their spread.
            if abs(_standing(levels, 1e-3)) > 1.1 or abs(_standing(distances, 0.02)) > 1.5:
                fits = {"own": own[0][side[0]].mean(), "theirs": own[1:][side[1:]].mean()}
                return Notice("unlike references", OTHER_ANSWERS, name=name, **fits, advice=ADVICE)
    strays = [_towards_other_side(own, side) for side in sides.values()]
    if max(_standing(figures, 0.01) for figures in (*strays, strays[0] + strays[1])) > 1:
        wording = "the model parts its members from the other rows less than its references part theirs"
        return Notice("unlike references", wording + "; {advice}", advice=ADVICE)
    return None


def _standing(figures: np.ndarray, least_spread: float) -> float:
    """How far the given model is above the references, as a share of what chance allows."""
    model, others = figures[0], figures[1:]
    if np.isnan(figures).any():
        return 0.0
    # References that happen to agree do not show that there is no noise, and two or three show little.
    spread = max(others.std(ddof=1), least_spread * (1 if len(others) > 3 else 15))
    limit = min(special.stdtrit(len(others) - 1, 1 - FALSE_ALARMS), MOST_DEVIATIONS)
    return float((model - others.mean()) / (limit * spread * np.sqrt(1 + 1 / len(others))))


def _moments(signal: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each model and row: the count, mean and variance of the other references with it on that side."""
    signs = np.where(side, 1.0, -1.0)
    # A reference that trained on exactly the other rows errs the other way, and the given model has none.
    peers = (signs @ signs.T > -0.98 * side.shape[1]) & ~np.eye(len(side), dtype=bool)
    peers[:, 0] = False
    count, total, squares = (peers @ (side * signal**power) for power in range(3))
    mean = total / count.clip(1)
    return count, mean, (squares - total * mean) / (count - 1).clip(1)


def _means(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    counts = rows.sum(1)
    return np.where(counts >= FEWEST_ROWS, (values * rows).sum(1) / counts.clip(1), np.nan)


def _differences(signal: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each model's mean difference from the others, and the logarithm of its mean distance from them."""
    count, mean, _ = _moments(signal, side)
    levels = _means(signal - mean, side & (count > 0))
    distances = _means(np.abs(signal - mean) / np.sqrt(1 + 1 / count.clip(1)), side & (count > 0))
    # Where the references share no rows on this side, only their plain means can be compared.
    return _means(signal, side) if np.isnan(levels).any() else levels, np.log(distances + 1e-3)


def _towards_other_side(signal: np.ndarray, side: np.ndarray) -> np.ndarray:
    """What share of the way each model's answers lie towards those that the other side would get."""
    (count, mean, variance), (opposite, opposite_mean, _) = _moments(signal, side), _moments(signal, ~side)
    rows, gap = side & (count > 1) & (opposite > 0), opposite_mean - mean
    # The error of `mean` stands in both factors, so its variance is taken off.
    return _means((signal - mean) * gap - variance / count.clip(1), rows) / (_means(gap**2, rows) + 1e-9)
