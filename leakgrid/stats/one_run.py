"""A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023).

Each canary is trained on with probability one half. An (epsilon, delta)-private training lets no one guess
which much better than randomised response would, so many correct guesses refute small epsilons.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from leakgrid.stats.gaussian import gaussian_epsilon
from leakgrid.stats.search import greatest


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
    _check(canaries, guesses, correct, delta, significance)
    counts = int(canaries), int(guesses), int(correct)
    return greatest(lambda epsilon: _p_value(*counts, epsilon, delta) < significance)


def gaussian_epsilon_lower_bound(
    *, canaries: int, guesses: int, correct: int, delta: float, significance: float = 0.05
) -> float:
    """The same bound for a mechanism whose trade-off curve is Gaussian (Mahloujifar et al., 2024).

    It is tighter than `epsilon_lower_bound`, but for any other mechanism it may exceed the true epsilon.
    So it estimates, and refutes nothing. Randomised response with an epsilon of 1 gives:

    >>> round(gaussian_epsilon_lower_bound(canaries=1000, guesses=1000, correct=731, delta=1e-5), 2)
    1.64

    Args:
        canaries, guesses, correct, significance: As for `epsilon_lower_bound`.
        delta: Above zero, since no Gaussian mechanism has a finite epsilon at zero.
    """
    _check(canaries, guesses, correct, delta, significance)
    if delta == 0:
        raise ValueError("delta must be above 0: a Gaussian mechanism has no finite epsilon at 0")
    if correct == 0:
        return 0.0

    def refuted(mu: float) -> bool:
        right, wrong = significance * correct / canaries, significance * (guesses - correct) / canaries
        for count in range(int(correct) - 1, -1, -1):
            forced = float(special.ndtr(special.ndtri(right) - mu))
            if forced <= wrong:
                break
            right, wrong = min(1.0, right + (forced - wrong) * count / (guesses - count)), forced
        return right + wrong > guesses / canaries

    return gaussian_epsilon(greatest(refuted), delta)


def _check(canaries: int, guesses: int, correct: int, delta: float, significance: float) -> None:
    counts = (correct, guesses, canaries)
    if not all(float(count).is_integer() for count in counts) or not 0 <= correct <= guesses <= canaries:
        raise ValueError("the counts must be whole numbers with 0 <= correct <= guesses <= canaries")
    if not 0 <= delta <= 1:
        raise ValueError(f"delta must lie between 0 and 1, not {delta}")
    if not 0 < significance < 1:
        raise ValueError(f"significance must lie strictly between 0 and 1, not {significance}")


def _p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float) -> float:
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
