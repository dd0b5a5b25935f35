import numpy as np
import pytest
from scipy.special import log_ndtr

from leakgrid.stats.renyi import ORDERS, best_epsilon, gaussian_cost, log1mexp, pure_cost


def test_log1mexp_is_accurate_at_both_ends():
    assert log1mexp([-1e-20, -50]) == pytest.approx([np.log(1e-20), -np.exp(-50)], rel=1e-12, abs=0)


def test_a_certain_outcome_is_free_but_one_that_only_underflows_is_not():
    assert not gaussian_cost(-np.inf, 2, ORDERS).any()
    assert np.exp(-1000.0) == 0
    assert gaussian_cost(-1000.0, 2, 256) == 256 / 2**2


@pytest.mark.parametrize("gap", [0, 5, 20, 60, 120])
@pytest.mark.parametrize("order", [2, 8, 32])
def test_the_gaussian_cost_bounds_the_exact_divergence_of_a_two_class_vote(gap, order):
    def outcomes(gap):
        return log_ndtr(np.array([gap, -gap]) / (np.sqrt(2) * 10))

    for neighbour in (gap - 2, gap + 2):
        exact = np.logaddexp(*(order * outcomes(gap) + (1 - order) * outcomes(neighbour))) / (order - 1)
        assert exact <= gaussian_cost(outcomes(gap)[1], 10, order) + 1e-15


def test_an_unsure_outcome_pays_the_data_independent_price():
    assert pure_cost(np.log(0.49), 0.1, [2, 100]) == pytest.approx([0.01, 0.1])


def test_conversion_finds_the_closed_form_optimum_of_a_linear_cost():
    rho, log_odds = 0.05, np.log(1e5)
    epsilon, order = best_epsilon(rho * ORDERS, 1e-5)
    assert epsilon == pytest.approx(rho + 2 * np.sqrt(rho * log_odds), rel=1e-3)
    assert order == pytest.approx(1 + np.sqrt(log_odds / rho), abs=0.5)


@pytest.mark.parametrize("rho", [1e-9, 100])
def test_conversion_warns_when_an_end_of_the_range_wins(rho):
    with pytest.warns(UserWarning, match="end of the range"):
        best_epsilon(rho * ORDERS, 1e-5)
