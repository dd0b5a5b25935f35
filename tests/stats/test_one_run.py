import json
from pathlib import Path

import numpy as np
import pytest

from leakgrid.stats import epsilon_lower_bound, gaussian_epsilon_lower_bound
from leakgrid.stats.one_run import correct_guesses

REFERENCE = Path(__file__).parents[3] / "shared/reference-values/one_run.json"
CASES = json.loads(REFERENCE.read_text())["cases"] if REFERENCE.exists() else []


@pytest.mark.parametrize(
    ("canaries", "guesses", "correct", "delta", "bound"),
    # Computed with google-deepmind/jax_privacy's auditing.py.
    [
        (100, 100, 75, 0, 0.70221),
        (1000, 100, 75, 1e-4, 0.67298),
        (1000, 200, 200, 1e-5, 4.16649),
        (50, 0, 0, 1e-5, 0),
    ],
)
def test_known_bounds(canaries, guesses, correct, delta, bound):
    found = epsilon_lower_bound(canaries=canaries, guesses=guesses, correct=correct, delta=delta)
    assert found == pytest.approx(bound, abs=1e-4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reference_values(case):
    given = case["inputs"]
    if case["kind"] == "scores":
        sides = given["k_plus"], given["k_minus"]
        correct = correct_guesses(given["scores"], given["included"], *sides)
        assert correct == case["outputs"]["correct"]
        given |= {"m": len(given["scores"]), "guesses": sum(sides), "correct": correct}
    found = epsilon_lower_bound(
        canaries=given["m"], **{key: given[key] for key in ("guesses", "correct", "delta", "significance")}
    )
    assert found == pytest.approx(case["outputs"]["epsilon_lower_bound"], abs=1e-4)


def test_noise_raises_an_alarm_in_at_most_one_trial_of_twenty():
    random = np.random.default_rng(0)
    hits = [correct_guesses(random.random(1000), random.random(1000) < 0.5, 100, 100) for _ in range(2000)]
    alarming = {n for n in set(hits) if epsilon_lower_bound(canaries=1000, guesses=200, correct=n, delta=0)}
    assert np.isin(hits, list(alarming)).mean() <= 0.05


def test_tied_scores_prove_nothing_whatever_their_order():
    correct = correct_guesses(np.zeros(200), np.arange(200) >= 100, 100, 100)
    assert epsilon_lower_bound(canaries=200, guesses=200, correct=correct, delta=0) == 0


@pytest.mark.parametrize(
    ("canaries", "guesses", "correct", "delta", "bound"),
    # Computed with google-deepmind/jax_privacy's auditing.py.
    [
        (100, 100, 75, 1e-5, 1.57358),
        (1000, 200, 100, 1e-5, 0),
        (1000, 200, 0, 1e-5, 0),
        (1000, 200, 200, 1e-5, 7.25682),
        (1000, 200, 190, 1e-9, 5.55183),
        (100_000, 1500, 1429, 1e-5, 3.29924),
    ],
)
def test_known_gaussian_bounds(canaries, guesses, correct, delta, bound):
    found = gaussian_epsilon_lower_bound(canaries=canaries, guesses=guesses, correct=correct, delta=delta)
    assert found == pytest.approx(bound, abs=1e-4)


def test_the_gaussian_bound_needs_a_delta():
    with pytest.raises(ValueError, match="above 0"):
        gaussian_epsilon_lower_bound(canaries=20, guesses=10, correct=5, delta=0)


@pytest.mark.parametrize("bound", [epsilon_lower_bound, gaussian_epsilon_lower_bound])
@pytest.mark.parametrize(
    "wrong", [{"correct": 11}, {"guesses": 21}, {"correct": 1.5}, {"delta": float("nan")}]
)
def test_impossible_counts_are_refused(bound, wrong):
    with pytest.raises(ValueError, match="must"):
        bound(**{"canaries": 20, "guesses": 10, "correct": 5, "delta": 1e-5} | wrong)
