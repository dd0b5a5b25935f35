"""What the first screen and the boards say, from made-up records."""

import pytest

from leakgrid.core.record import Record
from leakgrid.games.inversion import report as inversion
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.results import Results
from leakgrid.reports.standings import standings

UNDEFENDED, CONTROL = [0.80, 0.82, 0.81], [0.01, -0.02, 0.02]


def cell(defense, values, attack="probe", cost=None, **fields):
    return [
        Record(
            target="net",
            defense=defense,
            attack=attack,
            seed=seed,
            game="inversion",
            status="failed" if value is None else "ok",
            metrics={"accuracy": 0.9, "likeness": value or 0.0}
            | ({"queries_to_likeness": cost} if cost else {}),
            details={"score": {"likeness_curve": [[100, value or 0.0]]}},
            **fields,
        )
        for seed, value in enumerate(values)
    ]


def verdict(*records, undefended=UNDEFENDED, control=CONTROL):
    found = standings([*cell("none", undefended), *cell("untrained", control), *records], "likeness")
    return next(standing for standing in found if standing.worst.defense == "ours")


@pytest.mark.parametrize(
    ("values", "begins", "tone"),
    [
        ([0.30, 0.31, 0.32], "Helped (62% less); still leaks", "good"),
        ([0.81, 0.80, 0.82], "No clear help", "bad"),
        ([0.90, 0.93, 0.91], "Leaks 12.8% more", "bad"),
        ([0.0, None, 0.0], "No verdict: failed on 1 of 3", "unsure"),
        ([None] * 3, "No verdict: failed on 3 of 3", "unsure"),
        ([0.0], "No verdict from one seed", "unsure"),
    ],
)
def test_verdicts(values, begins, tone):
    standing = verdict(*cell("ours", values))
    assert standing.verdict.startswith(begins)
    assert standing.tone == tone


def test_a_defense_is_judged_by_its_worst_case():
    standing = verdict(*cell("ours", CONTROL, attack="naive"), *cell("ours", UNDEFENDED))
    assert (standing.worst.attack, standing.tone) == ("probe", "bad")


def test_no_credit_from_a_feeble_attack_a_missing_control_or_a_useless_model():
    assert verdict(*cell("ours", CONTROL), undefended=CONTROL).tone == "unsure"
    assert verdict(*cell("ours", CONTROL), control=[]).tone == "unsure"
    assert verdict(*cell("ours", CONTROL, warning="no question was answered")).tone == "unsure"


def test_an_attack_that_never_gets_there_is_not_cheap(tmp_path):
    records = [
        *cell("none", [0.1] * 3, "feeble"),
        *cell("none", UNDEFENDED, cost=9000),
        *cell("untrained", CONTROL),
    ]
    (cost,) = (
        b
        for b in inversion.section(Results(tmp_path, "", records, QUESTIONS)).blocks
        if b.title == "Query cost"
    )
    assert [(row.cells[0], row.cells[-2]) for row in cost.rows] == [
        ("1", "9,000 ± 0"),
        ("unranked", "not reached"),
        ("control", "not reached"),
    ]
