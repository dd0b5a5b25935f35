import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from leakgrid.stats.pate import Aggregator, ConsensusCheck, GNMax, LNMax
from leakgrid.stats.renyi import epsilon_at
from leakgrid.stats.smooth_sensitivity import (
    GNMaxSensitivity,
    Release,
    check_by_distance,
    smooth_sensitivity,
    total_by_distance,
)

REFERENCE = Path(__file__).parents[3] / "shared/reference-values/pate.json"
STRONG = np.array([[2.0, 0, 0, 233, 0, 9, 0, 5, 1, 0]])


def reference_cases(kind):
    cases = json.loads(REFERENCE.read_text())["cases"] if REFERENCE.exists() else []
    return [pytest.param(case, id=case["id"]) for case in cases if case["kind"] == kind]


def assert_agrees(found, case):
    for key, wanted in case["outputs"].items():
        np.testing.assert_allclose(found[key], wanted, rtol=1e-6, atol=1e-12, err_msg=key)


def test_one_histogram_is_as_sensitive_as_tensorflow_privacy_says():
    # From research/pate_2018/smooth_sensitivity.py of tensorflow/privacy, commit 03035d5.
    gnmax = GNMaxSensitivity(sigma=40, order=14, classes=10)
    check = check_by_distance(ConsensusCheck(150, 20), STRONG, 14, cautious=False)
    assert (gnmax.log_q0, gnmax.log_q1) == pytest.approx((-3.4029724173980505, -3.509119876353988))
    assert smooth_sensitivity(gnmax.by_distance(STRONG)[0], 0.03) == pytest.approx(0.000126412360430132)
    assert smooth_sensitivity(check[0], 0.03) == pytest.approx(0.00028763479214904194)


@pytest.mark.parametrize("case", reference_cases("smooth_sensitivity"))
def test_reference_sensitivities(case):
    given = case["inputs"]
    votes, order = np.array([given["votes"]], float), given["order"]
    gnmax = GNMaxSensitivity(given["sigma2"], order, votes.shape[1])
    check = ConsensusCheck(given["threshold"], given["sigma1"])
    found = {"logq0": gnmax.log_q0, "logq1": gnmax.log_q1, "conditions_hold": gnmax.is_valid}
    tables = {
        "gnmax": gnmax.by_distance(votes),
        "threshold": check_by_distance(check, votes, order, cautious=False),
    }
    for name, (table,) in tables.items():
        found |= {f"local_{name}": table, f"smooth_{name}": smooth_sensitivity(table, given["beta"])}
    assert_agrees(found, case)


def cheapest_release(table, order):
    """The search by which the reference chose its settings."""
    plans = [
        Release(order, beta, (order * np.exp(2 * beta) / smooth_sensitivity(table, beta)) ** (1 / 3))
        for beta in np.arange(30, 50) / (100 * order)
    ]
    return min(plans, key=lambda plan: plan.cost + 2 * plan.deviation(table))


@pytest.mark.parametrize("case", reference_cases("release"))
def test_reference_release(case):
    given = case["inputs"]
    votes, order, delta = np.array(given["votes"], float), given["order"], given["delta"]
    aggregator = Aggregator(GNMax(given["sigma2"]), ConsensusCheck(given["threshold"], given["sigma1"]))
    cost, table = aggregator.costs(votes, orders=[order]).sum(), total_by_distance(aggregator, votes, order)
    release = cheapest_release(table, order)
    found = {
        "rdp": cost,
        "beta": release.beta,
        "smooth_sensitivity": smooth_sensitivity(table, release.beta),
        "sigma_ss": release.sigma,
        "rdp_gnss": release.cost,
        "epsilon_before": epsilon_at(cost, delta, order),
        "epsilon_after_mean": release.epsilon(cost, table, delta, draw=0),
        "noise_std": release.deviation(table),
    }
    assert_agrees(found, case)


def test_the_table_bounds_every_real_change_of_one_vote():
    aggregator, order = Aggregator(GNMax(6), ConsensusCheck(30, 3)), 4
    for first, second in itertools.combinations_with_replacement(range(0, 46, 3), 2):
        votes = np.array([[first, second - first, 45.0 - second]])
        moves = [np.eye(3)[to] - np.eye(3)[source] for to, source in itertools.permutations(range(3), 2)]
        neighbours = np.array([moved for moved in votes + moves if moved.min() >= 0])
        cost = aggregator.costs(votes, [1], order)
        change = abs(aggregator.costs(neighbours, np.ones(len(neighbours)), order) - cost).max()
        assert change <= total_by_distance(aggregator, votes, order, [1])[0] + 1e-12


def test_the_cautious_table_never_falls_with_distance():
    published, cautious = (
        check_by_distance(ConsensusCheck(150, 20), STRONG, 14, cautious=c) for c in (False, True)
    )
    assert (np.diff(published) < 0).any()
    assert (np.diff(cautious) >= 0).all()
    assert (cautious >= published).all()


def test_a_cost_that_ignores_the_votes_has_no_sensitivity():
    assert not total_by_distance(Aggregator(GNMax(1000), ConsensusCheck(200, 150)), STRONG, 14).any()


def test_settings_for_which_the_bound_does_not_hold_are_refused():
    assert total_by_distance(Aggregator(GNMax(30)), STRONG, 25).all()
    with pytest.raises(ValueError, match="does not hold for sigma2 = 20, order 25 and 10 classes"):
        total_by_distance(Aggregator(GNMax(20)), STRONG, 25)
    with pytest.raises(ValueError, match="only for Gaussian noise"):
        total_by_distance(Aggregator(LNMax(20)), STRONG, 25)
    with pytest.raises(ValueError, match="order 14 and beta"):
        Release(order=14, beta=1 / 28, sigma=6)


def test_the_released_noise_has_the_stated_deviation_and_never_makes_a_cost_negative():
    release, table = Release(14, 0.03, 6), np.array([0.01, 0.01])
    assert release.epsilon(1, table, 1e-5, draw=1) - release.epsilon(1, table, 1e-5, draw=0) == pytest.approx(
        0.06
    )
    assert release.epsilon(1, table, 1e-5, draw=-100) == pytest.approx(release.cost + np.log(1e5) / 13)
