"""A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023).

Each canary is trained on with probability one half. An (epsilon, delta)-private training lets no one guess
which much better than randomised response would, so many correct guesses refute small epsilons.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def epsilon_lower_bound(
    *, canaries: int, guesses: int, correct: int, delta: float, significance: float = 0.05
) -> float:
    """The greatest epsilon that guesses about canaries refute, or 0 if they refute none.

    Args:
        canaries: How many canaries were each trained on with probability one half.
        guesses: For how many of them a guess, "in" or "out", was made. Fix this before the scores are
            seen. If several numbers were tried, divide the significance by how many.
        correct: How many of the guesses were right.
        delta: The delta of the guarantee that is tested.
        significance: The chance, at most, that the bound exceeds the true epsilon.

    >>> round(epsilon_lower_bound(canaries=100, guesses=100, correct=75, delta=0), 3)
    0.702
    """
    counts = (correct, guesses, canaries)
    if not all(float(count).is_integer() for count in counts) or not 0 <= correct <= guesses <= canaries:
        raise ValueError("the counts must be whole numbers with 0 <= correct <= guesses <= canaries")
    if not 0 <= delta <= 1:
        raise ValueError(f"delta must lie between 0 and 1, not {delta}")
    if not 0 < significance < 1:
        raise ValueError(f"significance must lie strictly between 0 and 1, not {significance}")

    def refuted(epsilon: float) -> bool:
        return p_value(int(canaries), int(guesses), int(correct), epsilon, delta) < significance

    low, high = 0.0, 1.0
    if not refuted(low):
        return 0.0
    while refuted(high):
        low, high = high, 2 * high
    while high - low > 1e-8:
        middle = (low + high) / 2
        low, high = (middle, high) if refuted(middle) else (low, middle)
    return low


def p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float) -> float:
    """A bound on the chance of at least that many correct guesses, under (epsilon, delta)-privacy."""
    at_least = special.bdtrc(np.arange(correct, -1, -1) - 1, guesses, special.expit(epsilon))
    just_below = (at_least[1:] - at_least[0]) / np.arange(1, correct + 1)
    return min(1.0, float(at_least[0] + 2 * canaries * delta * just_below.max(initial=0.0)))


def correct_guesses(
    scores: ArrayLike, included: ArrayLike, guess_in: int, guess_out: int, seed: int = 0
) -> int:
    """Guess "in" for the highest scores and "out" for the lowest. Chance breaks ties, never order."""
    values, truth = np.asarray(scores, np.float64), np.asarray(included, bool)
    ranked = truth[np.lexsort((np.random.default_rng(seed).random(len(values)), values))]
    return int(ranked[len(ranked) - guess_in :].sum() + (~ranked[:guess_out]).sum())
