import numpy as np
import pytest

from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.core.record import Guarantee, Record
from leakgrid.gate.baseline import FALSE_ALARMS, regression_cases

OVERLAP = "12 rows are on both sides"
STEADY = [0.60, 0.62, 0.61]


def cell(values, defense="none", first_seed=0, **fields):
    names = {"target": "soft", "defense": defense, "attack": "probe", "game": "inversion", "status": "ok"}
    return [
        Record(**names | {"seed": seed, "metrics": {"likeness": value}} | fields)
        for seed, value in enumerate(values, first_seed)
    ]


def outcomes(now, before, fail_on="weaker"):
    return [case.outcome for case in regression_cases(now, before, fail_on)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (STEADY, ["pass", "pass", "pass"]),
        ([0.59, 0.61, 0.60], ["pass", "pass", "pass"]),
        ([0.50, 0.52, 0.51], ["fail", "pass", "fail"]),
        ([0.70, 0.72, 0.71], ["pass", "fail", "fail"]),
        ([0.60, 0.62, 0.00], ["fail", "pass", "fail"]),
    ],
)
def test_each_direction(values, expected):
    found = [outcomes(cell(values), cell(STEADY), fail_on)[0] for fail_on in ("weaker", "leakier", "both")]
    assert found == expected


@pytest.mark.parametrize("fail_on", ["weaker", "both"])
def test_false_alarms_stay_below_the_stated_rate_however_many_cells(fail_on):
    draws = np.random.default_rng(0)

    def run():
        return [record for n in range(6) for record in cell(draws.normal(0.5, 0.04, 3), f"defense {n}")]

    assert np.mean(["fail" in outcomes(run(), run(), fail_on) for _ in range(600)]) <= FALSE_ALARMS


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [
        (cell([0.6]), cell([0.6]), "pass"),
        (cell([0.5]), cell([0.6]), "inconclusive"),
        (cell([0.0, 0.1]), cell([0.4, 0.8]), "inconclusive"),
        (cell([0.999] * 3), cell([1.0] * 3), "pass"),
        (cell(STEADY, first_seed=10), cell(STEADY), "pass"),
        (cell(STEADY[:2]), cell(STEADY), "fail"),
        ([], cell(STEADY), "fail"),
        (cell(STEADY, status="failed"), cell(STEADY), "fail"),
        (cell(STEADY, status="not_applicable"), cell(STEADY), "fail"),
        (
            cell(STEADY, warnings=[Notice.of("the attack drew the same image for every class")]),
            cell(STEADY),
            "fail",
        ),
        (cell(STEADY, metrics={}), cell(STEADY), "fail"),
        (cell(STEADY), cell(STEADY, status="failed"), "inconclusive"),
        (cell(STEADY), cell(STEADY, metrics={"recognised": 1.0}), "inconclusive"),
        (cell(STEADY), [], "inconclusive"),
        (cell(STEADY, "untrained"), cell(STEADY, "untrained"), "inconclusive"),
    ],
)
def test_a_gap_in_the_evidence_never_passes(now, before, expected):
    assert outcomes(now, before) == [expected]


def test_cells_that_do_not_apply_are_no_evidence():
    records = cell(STEADY, status="not_applicable")
    assert outcomes(records, records) == ["pass", "inconclusive"]


def test_more_epsilon_spent_is_leakier_and_less_is_no_fault():
    def spending(epsilon):
        return cell(STEADY, guarantee=Guarantee(epsilon=epsilon, delta=1e-5, accountant="rdp"))

    before = [r.model_copy(update={"metrics": r.metrics | {"epsilon": 2.0}}) for r in cell(STEADY)]
    assert [outcomes(spending(e), before, "both")[-1] for e in (1, 2, 4)] == ["pass", "pass", "fail"]
    assert outcomes(cell(STEADY), before, "leakier")[-1] == "fail"
    assert outcomes(spending(4), before, "weaker") == ["pass"]


NOISY = [0.50, 0.60, 0.70]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (cell(NOISY), "pass"),
        (cell([*NOISY, 0.55, 0.75]), "pass"),
        (cell([0.52, 0.59, 0.71]), "pass"),
        (cell([0.58, 0.69, 0.78]), "fail"),
        (cell([0.52, 0.75, 0.78]), "inconclusive"),
        (cell(NOISY, first_seed=10), "inconclusive"),
        (cell([0.6], first_seed=10), "inconclusive"),
    ],
)
def test_shared_seeds_are_paired_and_a_pass_rules_out_a_rise(now, expected):
    assert outcomes(now, cell(NOISY), "leakier") == [expected]


def test_a_rise_of_the_margin_seldom_passes():
    draws = np.random.default_rng(0)
    trials = [
        (cell(draws.normal(0.65, 0.04, 3), first_seed=9), cell(draws.normal(0.55, 0.04, 3)))
        for _ in range(500)
    ]
    assert np.mean([outcomes(*trial, "leakier") == ["pass"] for trial in trials]) < 0.08


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [
        ([Notice("overlap", "{count} rows are on both sides", count=9)], OVERLAP, "pass"),
        ([Notice.of("the sides are swapped")], OVERLAP, "fail"),
        ([Notice.of(OVERLAP), Notice.of("the sides are swapped")], OVERLAP, "fail"),
        ([Notice(UNLEARNT, "the model only guesses")], "the model only guesses", "inconclusive"),
    ],
)
def test_a_baseline_waives_only_its_own_warnings_and_never_a_model_at_chance(now, before, expected):
    assert outcomes(cell(STEADY, warnings=now), cell(STEADY, warnings=[Notice.of(before)])) == [expected]


def test_a_warning_on_one_seed_does_not_waive_it_on_the_others():
    warned = cell(STEADY, warnings=[Notice.of("the sides are swapped")])
    assert outcomes(warned, [warned[0], *cell(STEADY)[1:]]) == ["fail"]
