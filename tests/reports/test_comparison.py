from functools import partial

import pytest
from scipy import stats

from leakgrid.core.record import Record
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports import comparison

compare_defenses = partial(comparison.compare_defenses, questions=QUESTIONS)
compare_runs = partial(comparison.compare_runs, questions=QUESTIONS)

PLAIN = [0.60, 0.70, 0.80]
LOWER = [0.55, 0.64, 0.76]


def cell(defense, aucs, accuracy=0.9, first_seed=0, **fields):
    names = {"target": "soft", "defense": defense, "attack": "lira", "game": "membership", "status": "ok"}
    return [
        Record(**names | {"seed": seed, "metrics": {"auc": auc, "accuracy": accuracy}} | fields)
        for seed, auc in enumerate(aucs, first_seed)
    ]


def rows(table):
    return [list(row.cells) for row in table.rows]


def test_pairing_by_seed_sees_what_the_spread_of_seeds_hides():
    low, high = stats.ttest_rel(LOWER, PLAIN).confidence_interval()
    pairs, _ = compare_defenses(cell("dropout", LOWER, 0.85) + cell("none", PLAIN))
    leakage, accuracy = f"-0.0500 ({low:.4f} to {high:.4f})", "-5.0 (-5.0 to -5.0)"
    assert rows(pairs) == [["soft", "none", "dropout", leakage, accuracy, "Less leaks from dropout"]]


@pytest.mark.parametrize(
    ("defended", "verdict"),
    [
        (cell("dropout", [0.62, 0.66, 0.79]), "The data cannot tell them apart"),
        (cell("dropout", [0.5]), "One seed cannot tell them apart"),
        (cell("dropout", LOWER, first_seed=3), "No verdict: they have no seed in common"),
        (cell("dropout", LOWER, attack="loss"), "No verdict: they faced different attacks"),
        (cell("dropout", LOWER, status="failed"), "No verdict: failed on 3 of 3 seeds"),
        (
            cell("dropout", LOWER) + cell("dropout", PLAIN, attack="loss", status="failed"),
            "No verdict: failed",
        ),
    ],
)
def test_it_says_when_it_cannot_tell(defended, verdict):
    pairs, best = compare_defenses(cell("none", PLAIN) + defended)
    assert rows(pairs)[0][-1].startswith(verdict)
    assert not rows(best)[0][-1].startswith("Outdone")


def test_the_best_trade_offs():
    defended = cell("cheap", LOWER) + cell("strong", [0.5] * 3, 0.7) + cell("costly", LOWER, 0.6)
    _, best = compare_defenses(cell("none", PLAIN) + defended + cell("untrained", [0.5] * 3, 0.1))
    assert {row[1]: row[-1].partition(":")[0] for row in rows(best)} == {
        "none": "Outdone by cheap",
        "cheap": "Among the best",
        "costly": "Outdone by cheap",
        "strong": "Among the best",
    }


def test_two_runs_are_compared_cell_by_cell():
    changes, alone = compare_runs(cell("none", LOWER) + cell("dropout", LOWER), cell("none", PLAIN))
    assert rows(changes)[0][-1] == "Less leaks from the first run"
    assert rows(alone) == [["soft", "dropout", "lira", "the first run"]]


def test_two_runs_of_different_defenses_are_taken_as_one():
    first, second = cell("none", PLAIN), cell("dropout", LOWER)
    assert compare_runs(first, second) == compare_defenses(first + second)
