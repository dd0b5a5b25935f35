import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgrid.stats.pate import Aggregator, ConsensusCheck, GNMax, LNMax, pate_epsilon
from leakgrid.stats.renyi import ORDERS, best_epsilon

REFERENCE = Path(__file__).parents[3] / "shared/reference-values/pate.json"
VOTES = [[240, 10, 0], [130, 120, 0], [0, 50, 200]] * 20


def reference_cases(kind):
    cases = json.loads(REFERENCE.read_text())["cases"] if REFERENCE.exists() else []
    return [pytest.param(case, id=case["id"]) for case in cases if case["kind"] == kind]


def assert_agrees(found, case):
    for key, value in found.items():
        np.testing.assert_allclose(
            np.squeeze(value), case["outputs"][key], rtol=1e-6, atol=1e-12, err_msg=key
        )


def test_one_histogram_costs_what_tensorflow_privacy_says():
    # From research/pate_2018/core.py of tensorflow/privacy, commit 03035d5.
    votes, orders = np.array([[3.0, 0, 221, 0, 14, 0, 0, 9, 2, 1]]), [2, 32, 128]
    gnmax = [0.000165667067854616, 0.0013255268404123277, 0.08]
    check = [8.850904997885237e-05, 0.003743665169474456, 0.16]
    lnmax = [0.0001167873976826619, 0.0004351791661271391, 0.0410189983652383]
    assert GNMax(40).cost(votes, orders)[0] == pytest.approx(gnmax, rel=1e-6)
    assert ConsensusCheck(150, 20).cost(votes, orders)[0] == pytest.approx(check, rel=1e-6)
    assert LNMax(20).cost(votes, orders)[0] == pytest.approx(lnmax, rel=1e-6)


@pytest.mark.parametrize("case", reference_cases("query"))
def test_reference_costs(case):
    given = case["inputs"]
    votes, orders = np.array([given["votes"]], float), given["orders"]
    gnmax, lnmax = GNMax(given["sigma2"]), LNMax(given["laplace_scale"])
    check = ConsensusCheck(given["threshold"], given["sigma1"])
    found = {
        "logq_gnmax": gnmax.log_q(votes),
        "rdp_gnmax": gnmax.cost(votes, orders),
        "rdp_gnmax_independent": gnmax.independent_cost(orders),
        "log_pr_answered": check.log_pass(votes),
        "rdp_threshold": check.cost(votes, orders),
        "rdp_threshold_independent": check.independent_cost(orders),
        "logq_lnmax": lnmax.log_q(votes),
        "rdp_lnmax": lnmax.cost(votes, orders),
    }
    assert_agrees(found, case)


@pytest.mark.parametrize("case", reference_cases("total"))
def test_reference_totals(case):
    given, wanted = case["inputs"], case["outputs"]
    votes, delta = np.array(given["votes"], float), given["delta"]
    plain = Aggregator(GNMax(given["sigma2"]))
    confident = Aggregator(plain.argmax, ConsensusCheck(given["threshold"], given["sigma1"]))
    totals = {
        "gnmax": plain.total(votes),
        "gnmax_independent": plain.independent_costs(plain.weights(votes)).sum(0),
        "confident_expected": confident.total(votes),
        "confident_expected_independent": confident.independent_costs(confident.weights(votes)).sum(0),
        "confident_realised": confident.total(votes, given["answered"]),
        "lnmax": Aggregator(LNMax(given["laplace_scale"])).total(votes),
    }
    for key, total in totals.items():
        assert best_epsilon(total, delta) == pytest.approx((wanted[key]["epsilon"], wanted[key]["order"])), (
            key
        )
    assert_agrees({"expected_answered": confident.weights(votes).sum()}, case)

    public = {"gnmax": [], "confident_expected": ["threshold", "sigma1"]}
    public["confident_realised"] = ["threshold", "sigma1", "answered"]
    for key, names in public.items():
        settings = {name: given[name] for name in ["votes", "sigma2", "delta", *names]}
        assert pate_epsilon(**settings) == pytest.approx(wanted[key]["epsilon"], rel=1e-6), key


def test_an_abstention_is_still_charged():
    silent = pate_epsilon(VOTES, sigma2=40, delta=1e-5, threshold=200, sigma1=150, answered=[False] * 60)
    checks_alone = min(60 * ORDERS / (2 * 150**2) + np.log(1e5) / (ORDERS - 1))
    assert silent == pytest.approx(checks_alone)


def test_many_questions_add_up_as_few_do():
    aggregator, votes = Aggregator(GNMax(40), ConsensusCheck(200, 30)), np.array(VOTES, float)
    assert aggregator.total(np.tile(votes, (100, 1))) == pytest.approx(100 * aggregator.total(votes))


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=30), st.floats(1e-3, 1e5))
def test_a_cost_lies_between_zero_and_the_data_independent_one(counts, noise):
    for mechanism in GNMax(noise), LNMax(noise), ConsensusCheck(100, noise):
        cost = mechanism.cost(np.array([counts], float))[0]
        assert (cost >= -1e-15).all()
        assert (cost <= mechanism.independent_cost() * (1 + 1e-12)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"votes": [[3, 1], [5, -1]]}, r"votes\[1\]\[1\] is negative"),
        ({"votes": [[0.9, 0.1]]}, "fractional"),
        ({"votes": [[4, np.nan]]}, "NaN"),
        ({"votes": [[4, np.inf]]}, "infinite"),
        ({"votes": [[4, 0], [0, 0]]}, "no teacher voted"),
        ({"votes": [[4, 0], [4]]}, "rows of one length"),
        ({"votes": [[4], [4]]}, "two classes"),
        ({"votes": np.zeros((0, 10))}, "at least one question"),
        ({"sigma2": 0}, "sigma2"),
        ({"sigma2": np.nan}, "sigma2"),
        ({"delta": 1}, "delta"),
        ({"threshold": 200}, "both threshold and sigma1"),
        ({"threshold": np.nan, "sigma1": 1}, "threshold must be finite"),
        ({"answered": [1] * 60}, "needs a threshold"),
        ({"threshold": 200, "sigma1": 150, "answered": [1]}, "each of the 60 questions"),
        ({"threshold": 200, "sigma1": 150, "answered": [0.5] * 60}, "0 or 1"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        pate_epsilon(**{"votes": VOTES, "sigma2": 40, "delta": 1e-5} | change)
