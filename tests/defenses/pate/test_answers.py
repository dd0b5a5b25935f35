import math

import numpy as np
import pytest
from scipy.stats import norm

from leakgrid.defenses.pate import Pate
from leakgrid.defenses.pate.answers import ask, within_budget
from leakgrid.utils.noise import Noise

TRIALS = 100_000
SOURCES = ["seeded", "unpredictable"]


def chance(expected):
    """Six standard errors: unpredictable noise fails this once in hundreds of millions of runs."""
    return pytest.approx(expected, abs=6 * math.sqrt(expected * (1 - expected) / TRIALS))


def repeated(counts, times=TRIALS):
    return np.tile(np.array(counts, float), (times, 1))


@pytest.mark.parametrize("source", SOURCES)
def test_the_gaussian_noise_drawn_is_the_noise_accounted(source):
    aggregator, votes = Pate(aggregator="gnmax", sigma2=30).mechanism, repeated([150, 100])
    upsets = ask(aggregator, votes, Noise(source, 0)).labels.mean()
    assert upsets == chance(norm.sf(50, scale=30 * math.sqrt(2)))
    # With two classes the accountant's q is exact.
    assert upsets == chance(math.exp(aggregator.argmax.log_q(votes[:1])[0]))


@pytest.mark.parametrize("source", SOURCES)
def test_the_laplace_noise_drawn_is_the_noise_accounted(source):
    aggregator, votes = Pate(aggregator="lnmax", scale=25).mechanism, repeated([150, 100])
    upsets = ask(aggregator, votes, Noise(source, 0)).labels.mean()
    assert upsets == chance(math.exp(-2))  # the tail of a difference of two Laplace draws, two scales out
    assert upsets == chance(math.exp(aggregator.argmax.log_q(votes[:1])[0]))


@pytest.mark.parametrize("source", SOURCES)
def test_the_check_draws_its_own_noise_as_accounted(source):
    aggregator, votes = Pate(threshold=200, sigma1=100, sigma2=30).mechanism, repeated([150, 100])
    answers = ask(aggregator, votes, Noise(source, 0))
    passes = norm.sf(50, scale=100)
    assert answers.answered.mean() == chance(passes)
    assert answers.answered.mean() == chance(aggregator.weights(votes[:1])[0])
    assert answers.labels.sum() / TRIALS == chance(passes * norm.sf(50, scale=30 * math.sqrt(2)))


def test_a_class_without_votes_can_win():
    labels = ask(
        Pate(aggregator="gnmax", sigma2=1e4).mechanism, repeated([9, 0, 0]), Noise("seeded", 0)
    ).labels
    assert np.bincount(labels) / TRIALS == pytest.approx([1 / 3] * 3, abs=0.01)


def test_asking_stops_just_before_the_worst_case_would_pass_the_budget():
    aggregator = Pate().mechanism
    everything = ask(aggregator, repeated([190, 50, 10], 2000), Noise("seeded", 0))
    kept = within_budget(aggregator, everything, 1.5, 1e-5)
    asked = len(kept.answered)

    def spent(asked, answered):
        rho = asked / (2 * 150**2) + answered / 40**2
        return rho + 2 * math.sqrt(rho * math.log(1e5))

    assert spent(asked, len(kept.labels)) <= 1.5 < spent(asked + 1, len(kept.labels) + 1)
    assert (kept.labels == everything.labels[: everything.answered[:asked].sum()]).all()


def test_a_data_independent_budget_buys_the_closed_form_number_of_answers():
    aggregator = Pate(aggregator="gnmax").mechanism
    answers = ask(aggregator, repeated([250, 0], 1000), Noise("seeded", 0))
    # n answers cost rho = n / sigma^2, and epsilon = rho + 2 sqrt(rho ln(1 / delta)).
    rho = (math.sqrt(math.log(1e5) + 2) - math.sqrt(math.log(1e5))) ** 2
    assert len(within_budget(aggregator, answers, 2, 1e-5).labels) == int(rho * 40**2)
