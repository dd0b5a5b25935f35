import numpy as np
import pytest

from leakgrid import InputError
from leakgrid.benchmark.catalog import ATTACKS
from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.games.game import Score
from leakgrid.games.membership.metrics import grade
from leakgrid.gate.ceilings import Gate, parse_ceilings

AUC_OF_60 = 0.3583
"""Unit normal scores whose means are this far apart have an AUC of 0.6."""


def graded(scores, members):
    info = Score(*grade(scores, members, np.zeros(len(scores), int), ["a"]), {}).artifact().info
    return {"metrics": info["metrics"], "details": {"score": info["details"]}}


def record(each, gap, attack="lira", seed=0, **changes):
    members = np.arange(2 * each) < each
    scores = np.random.default_rng(seed).normal(size=2 * each) + gap * members
    fields = {"status": "ok", "clears": ATTACKS[attack]().clears} | graded(scores, members) | changes
    return Record(target="t", defense="none", attack=attack, seed=seed, game="membership", **fields)


def finding(records, ceiling="auc=0.6", **flags):
    return Gate(ceilings=parse_ceilings([ceiling]), **flags).judge(records).findings[0]


@pytest.mark.parametrize(
    ("records", "outcome", "reason"),
    [
        ([record(1000, 1)], "fail", "above"),
        ([record(1000, 0)], "pass", "below"),
        ([record(100, 0.3)], "inconclusive", "straddles"),
        ([record(5, 9)], "inconclusive", "at least 100 members"),
        ([record(1000, 0, "loss")], "inconclusive", "loss attack alone"),
        ([record(1000, 0, "loss"), record(1000, 0, "stand-ins")], "inconclusive", "cannot clear a model"),
        ([record(1000, 1, "loss")], "fail", "above"),
        ([record(1000, 0, "loss"), record(1000, 1)], "fail", "above"),
        (
            [record(1000, 0), record(9, 0, "rmia", status="failed", reason=Notice.of("no memory"))],
            "inconclusive",
            "no memory",
        ),
        ([record(1000, 0, warnings=[Notice.of("a warning")])], "inconclusive", "a warning"),
        ([record(1000, -1)], "inconclusive", "swapped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_evidence_passes(records, outcome, reason):
    found = finding(records)
    assert found.outcome == outcome
    assert reason in found.reason


def test_a_flag_accepts_the_loss_attack_and_an_unmeasured_metric_never_passes():
    assert finding([record(1000, 0, "loss")], accept_loss_only=True).outcome == "pass"
    assert finding([record(1000, 0)], "exposure=5").outcome == "inconclusive"
    assert finding([record(500, 0)], "tpr_at_01pct=5%").outcome == "inconclusive"


def over_seeds(attack, game, metrics, **fields):
    names = {"target": "t", "defense": "none", "attack": attack, "game": game, "status": "ok"}
    names["clears"] = ATTACKS[attack]().clears
    return [Record(**names | fields, seed=seed, metrics=metrics) for seed in range(3)]


@pytest.mark.parametrize(
    ("attack", "queries", "outcome"),
    [("probe", 3200, "pass"), ("probe", 200, "inconclusive"), ("gamin-shared", 128_000, "inconclusive")],
)
def test_a_weak_inversion_attack_cannot_clear_a_model(attack, queries, outcome):
    records = over_seeds(
        attack, "inversion", {"likeness": 0.1}, clears=ATTACKS[attack](queries=queries).clears
    )
    assert finding(records, "likeness=0.3").outcome == outcome


def test_a_ceiling_that_the_attack_could_never_pass_is_no_pass():
    secrets = {"score": {"secrets": [{"insertions": count} for count in (0, 16, 16)]}}
    exposed = over_seeds("exposure", "exposure", {"exposure": 2, "exposure_ceiling": 10}, details=secrets)
    assert finding(exposed, "exposure=9.4").outcome == "pass"
    assert "at most 9.50" in finding(exposed, "exposure=9.6").reason
    guessed = over_seeds(
        "one-run", "one-run", {"epsilon_lower": 1}, details={"score": {"ceiling": 4.17, "power": 4.17}}
    )
    assert [finding(guessed, f"epsilon_lower={e}").outcome for e in (4, 5)] == ["pass", "inconclusive"]


def test_no_pass_beside_a_failed_attack_of_another_game_or_from_a_control():
    failed = over_seeds("probe", "inversion", {}, status="failed", reason=Notice.of("no memory"))
    assert "no memory" in finding([record(1000, 0), *failed]).reason
    rounded_control = record(1000, 0).model_copy(update={"defense": "untrained + rounding(decimals=2)"})
    assert finding([rounded_control]).outcome == "inconclusive"


def test_ties_cannot_hide_members_at_a_low_false_positive_rate():
    # Bare labels: right on every member, and on 3% of the others.
    members, right = np.arange(4000) < 2000, np.arange(4000) < 2060
    tied = record(9, 0, **graded(right.astype(float), members))
    found = finding([tied], "tpr_at_1pct=0.02")
    assert (found.outcome, found.interval.value) == ("inconclusive", 0)
    assert found.interval.high > 1 / 3
    assert "drawing lots" in found.reason


def test_a_model_at_the_ceiling_is_seldom_passed_or_failed():
    outcomes = [finding([record(300, AUC_OF_60, seed=seed)]).outcome for seed in range(200)]
    assert outcomes.count("pass") <= 10
    assert outcomes.count("fail") <= 10


def test_the_rows_asked_for_settle_it_if_the_figure_holds():
    first = finding([record(150, 0.2)])
    needed = int(first.reason.split("about ")[1].split()[0].replace(",", ""))
    width = finding([record(needed, 0.2)]).interval
    assert 0.8 < (width.high - width.value) / abs(0.6 - first.interval.value) < 1.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auc", "METRIC=VALUE"),
        ("acu=0.6", "nearest: auc"),
        ("auc=60", "a fraction"),
        ("auc=nan", "a fraction"),
        ("auc=0,6", "a number such as 0.6"),
    ],
)
def test_a_ceiling_that_makes_no_sense_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_ceilings([text])
