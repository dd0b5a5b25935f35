"""What the first screen and the boards say, from made-up records."""

from dataclasses import replace

import pytest

from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.games.inversion import report as inversion
from leakgrid.games.inversion.metrics import LIKENESS
from leakgrid.games.registry import QUESTIONS
from leakgrid.reports.comparison import compare_defenses
from leakgrid.reports.results import Results
from leakgrid.reports.standings import standings

UNDEFENDED, CONTROL = [0.80, 0.82, 0.81], [0.01, -0.02, 0.02]


def cell(defense, values, attack="probe", cost=None, accuracy=0.9, reach=None, **fields):
    return [
        Record(
            target="net",
            defense=defense,
            attack=attack,
            seed=seed,
            game="inversion",
            status="failed" if value is None else "ok",
            metrics={"accuracy": accuracy, "likeness": value or 0.0}
            | ({"likeness_low": value - reach, "likeness_high": value + reach} if reach else {})
            | ({"queries_to_likeness": cost} if cost else {}),
            details={"score": {"likeness_curve": [[100, value or 0.0]]}},
            **fields,
        )
        for seed, value in enumerate(values)
    ]


def verdict(*records, undefended=UNDEFENDED, control=CONTROL):
    found = standings([*cell("none", undefended), *cell("untrained", control), *records], LIKENESS)
    return next(standing for standing in found if standing.worst.defense == "ours")


@pytest.mark.parametrize(
    ("values", "begins", "tone"),
    [
        ([0.30, 0.31, 0.32], "Helped (62% less); still leaks", "good"),
        ([0.81, 0.80, 0.82], "No difference beyond noise; still leaks", "bad"),
        ([0.807, 0.827, 0.817], "No difference", "bad"),  # Seeds that agree on a trifle.
        ([0.78, 0.80, 0.79], "No difference", "bad"),
        ([0.90, 0.93, 0.91], "Leaks 13% more", "bad"),
        ([0.0, None, 0.0], "No verdict: failed on 1 of 3", "unsure"),
        ([None] * 3, "No verdict: failed on 3 of 3", "unsure"),
        ([0.0], "No verdict from one seed", "unsure"),
        ([0.15], "No verdict from one seed", "unsure"),
        ([0.8], "Leaks, on the one seed", "bad"),
    ],
)
def test_verdicts(values, begins, tone):
    standing = verdict(*cell("ours", values))
    assert standing.verdict.startswith(begins)
    assert standing.tone == tone


@pytest.mark.parametrize(
    ("accuracy", "begins"), [(0.4, "Only the model got worse"), (0.7, "Helped (37%"), (0.95, "Helped (62%")]
)
def test_a_copy_that_is_as_good_as_its_model_is_no_credit_to_a_defense(accuracy, begins):
    ours = cell("ours", [0.30, 0.31, 0.32], accuracy=accuracy)
    records = [*cell("none", UNDEFENDED), *cell("untrained", CONTROL), *ours]
    assert standings(records, replace(LIKENESS, follows_accuracy=True))[1].verdict.startswith(begins)


@pytest.mark.parametrize(("value", "begins"), [(0.4, "Leaks, on the one seed"), (0.1, "No verdict from one")])
def test_the_rows_of_one_seed_can_show_a_leak_but_no_help(value, begins):
    cells = {"none": 0.8, "untrained": 0.0, "ours": value}
    records = [record for name, found in cells.items() for record in cell(name, [found], reach=0.1)]
    assert standings(records, LIKENESS)[1].verdict.startswith(begins)


def test_seeds_that_agree_do_not_make_up_for_few_rows():
    def on_rows(reach):
        records = [*cell("none", UNDEFENDED, reach=reach), *cell("ours", [0.70, 0.72, 0.71], reach=reach)]
        return verdict(*records, undefended=[]).verdict

    assert on_rows(0.01).startswith("Helped little")
    assert on_rows(0.2).startswith("No difference")


def test_a_cost_is_against_a_model_with_the_same_advantages():
    ours = cell("ours", UNDEFENDED, accuracy=0.94, baseline="twin")
    assert verdict(*ours).cost == "unknown without the defense twin"
    assert verdict(*ours, *cell("twin", UNDEFENDED, accuracy=0.97)).cost == "3.0 points against twin"
    assert verdict(*cell("ours", UNDEFENDED, accuracy=0.85)).cost == "5.0 points"
    assert verdict(*cell("ours", UNDEFENDED, accuracy=0.899)).cost == "no difference"


def test_a_given_model_is_never_called_safe():
    def given(value, **fields):
        (found,) = standings(cell("as given", [value], reach=0.1, **fields), LIKENESS)
        return found.verdict, found.tone

    assert given(0.5) == ("Leaks", "bad")
    assert given(0.05) == ("Not found by these attacks", "unsure")
    assert given(0.05, warnings=[Notice.of("swapped")])[0].startswith("No verdict")


def test_a_defense_is_judged_by_its_worst_case():
    standing = verdict(*cell("ours", CONTROL, attack="naive"), *cell("ours", UNDEFENDED))
    assert (standing.worst.attack, standing.tone) == ("probe", "bad")


def test_no_credit_from_a_feeble_attack_a_missing_control_or_a_useless_model():
    assert verdict(*cell("ours", CONTROL), undefended=CONTROL).tone == "unsure"
    assert verdict(*cell("ours", CONTROL), control=[]).tone == "unsure"
    assert verdict(*cell("ours", CONTROL, warnings=[Notice.of("no question was answered")])).tone == "unsure"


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


def compared(*records):
    return [row.cells[-1] for table in compare_defenses(records, QUESTIONS) for row in table.rows]


def test_a_controls_attack_with_fewer_seeds_hides_no_leak():
    slow = [*cell("ours", [0.5], attack="gamin"), *cell("untrained", [0.17], attack="gamin")]
    assert verdict(*cell("ours", UNDEFENDED), *slow).leaks


def test_a_noisy_control_hides_no_steady_leak():
    noisy = [0.60, 0.28, 0.76]
    assert verdict(*cell("ours", UNDEFENDED), control=noisy).verdict.endswith("still leaks")
    assert not verdict(*cell("ours", [0.55, 0.56, 0.57]), control=noisy).leaks
    assert compared(*cell("none", UNDEFENDED), *cell("untrained", noisy)) == ["Less leaks from untrained"]


@pytest.mark.parametrize(("by_chance", "leaks"), [(0.65, True), (0.81, False)])
def test_a_figure_above_its_own_chance_leaks_whatever_the_control_drew(by_chance, leaks):
    records = [
        r.model_copy(update={"metrics": r.metrics | {"luck": by_chance}}) for r in cell("none", UNDEFENDED)
    ]
    control = cell("untrained", [0.2, 0.5, 0.85])
    assert standings([*records, *control], replace(LIKENESS, by_chance="luck"))[0].leaks == leaks


def test_a_model_at_chance_is_never_helped():
    ours = cell("ours", CONTROL, accuracy=0.1, warnings=[Notice.of("the model does no better than chance")])
    assert verdict(*ours).verdict.startswith("No verdict")
    assert not any("ours" in text for text in compared(*cell("none", UNDEFENDED), *ours))
    assert compared(*cell("none", UNDEFENDED), *ours)[-1].startswith("No verdict")
