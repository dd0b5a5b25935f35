"""Who pays for a defense, and the gate that holds a release to its accuracy and its epsilon."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import leakgrid
from leakgrid.cli import app
from leakgrid.core.record import SEEDED_CAVEAT, Guarantee, Record, Training
from leakgrid.gate.baseline import regression_cases
from leakgrid.gate.ceilings import Gate, parse_ceilings, parse_floors

pytestmark = pytest.mark.usefixtures("tables_only")
GRID = """
seeds = [0, 1, 2]
attacks = ["loss"]
defenses = {defenses}
[[targets]]
model = "soft"
learning_rate = 0.05
groups = ["ward", "label"]
data = {{ name = "table", path = "people.csv", public_rows = 200 }}
"""
FAVOURING = """
import torch
from leakgrid.plugin import OutputDefense
class Favour(OutputDefense):
    def apply(self, scores):
        return torch.nn.functional.normalize(scores * torch.tensor([FACTOR, 1.0]), 1)
"""
OWN_WORDS = Guarantee(epsilon=1, delta=1e-5, accountant="a", caveat="for the last layer")


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    """One patient in five is ill, and nearly all of those are in one ward."""
    draws, count = np.random.default_rng(0), 4000
    ward = draws.choice(["east", "west"], count)
    pulse = draws.normal(0, 1, count) + 2 * (ward == "west")
    label = np.where(pulse + draws.normal(0, 0.4, count) > 2.2, "ill", "well")
    pd.DataFrame({"pulse": pulse, "ward": ward, "label": label}).to_csv(tmp_path / "people.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def grid(*defenses, factor=0.1):
        (tmp_path / "mine.py").write_text(FAVOURING.replace("FACTOR", str(factor)))
        (tmp_path / "grid.toml").write_text(GRID.format(defenses=list(defenses)))
        return "grid.toml"

    return grid


def test_the_class_and_the_group_that_pay_are_shown(clinic, tmp_path):
    results = leakgrid.run(clinic("none", "mine.py:Favour"), out="out")
    card = pd.read_csv("out/scorecard.csv").set_index("defense")
    recall = pd.read_csv("out/recall.csv").set_index(["defense", "class"])
    groups = pd.read_csv("out/groups.csv").groupby(["defense", "value"]).mean(numeric_only=True)
    for defense, accuracy in card.accuracy.items():
        of_classes = recall.loc[defense]
        assert np.average(of_classes.recall, weights=of_classes.rows) == pytest.approx(accuracy)
        assert groups.accuracy[defense, "ill"] == pytest.approx(of_classes.recall["ill"])
    lost = recall.recall["none", "ill"] - recall.recall["mine.py:Favour", "ill"]
    assert lost > 3 * (card.accuracy["none"] - card.accuracy["mine.py:Favour"]) > 0
    assert card.loses_most["mine.py:Favour"].startswith(f"class ill: {-100 * lost:.1f} (")
    assert card.commonest_accuracy["none"] == pytest.approx(
        recall.rows["none", "well"] / recall.rows["none"].sum()
    )
    change = groups.accuracy["mine.py:Favour"] - groups.accuracy["none"]
    assert change["west"] < change["east"] - 0.05
    assert results.worst_group_auc.between(0.45, 0.6).all()
    assert re.search(
        r"ward = west \|.* 0\.\d{3} \(.* 0\.\d{3} \(", (tmp_path / "out/leaderboard.md").read_text("utf-8")
    )


def test_a_shared_report_names_no_class_or_group(clinic, cli, tmp_path):
    leakgrid.run(clinic("none", "rounding"), out="out")
    assert cli("report", "out", "--share")[0] == 0
    shared = (tmp_path / "out/report-shared.html").read_text("utf-8")
    assert "Scorecard" in shared
    assert not re.search(r"\b(ill|west)\b", re.sub(r"base64,[^\"]*", "", shared))


def test_a_group_that_is_no_column_is_refused_before_any_training(clinic, tmp_path):
    (tmp_path / "grid.toml").write_text((tmp_path / clinic("none")).read_text().replace('"ward"', '"wart"'))
    with pytest.raises(leakgrid.InputError, match="no column 'wart'; nearest: ward"):
        leakgrid.run("grid.toml", out="out")


@pytest.mark.parametrize(
    ("defense", "limits", "status", "said"),
    [
        (
            "dp-sgd(epsilon=2, epochs=3)",
            ["--min", "accuracy=80%", "--max", "epsilon=2"],
            0,
            "above the floor",
        ),
        ("dp-sgd(epsilon=2, epochs=3)", ["--max", "epsilon=1"], 1, "Lower the defense's epsilon"),
        ("none", ["--max", "epsilon=100"], 1, "gives no guarantee"),
        ("none", ["--min", "accuracy=0.99"], 1, "below the floor"),
        ("none", ["--min", "accuracy=0.93"], 3, "straddles the floor"),
    ],
)
def test_the_gate_holds_the_choice(clinic, cli, defense, limits, status, said):
    found, printed = cli("check", clinic(defense), *limits)
    assert (found, said in printed) == (status, True), printed


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"guarantee": Guarantee(epsilon=1, delta=1e-5, accountant="a", caveat=SEEDED_CAVEAT)}, "seed"),
        ({"guarantee": Guarantee(epsilon=1, delta=0.01, accountant="a")}, "delta"),
        ({"guarantee": OWN_WORDS}, "not known"),
        ({"guarantee": OWN_WORDS, "metrics": {"epsilon_independent": 9}}, "is 9 in the worst case"),
        ({"status": "failed"}, "did not finish"),
    ],
)
def test_an_epsilon_that_may_not_hold_does_not_pass(fields, why):
    cell = {"target": "t", "defense": "d", "attack": "a", "seed": 0, "game": "membership", "status": "ok"}
    cell |= {
        "training": Training(share="all", canaries=False, rows=1000),
        "settings": {"data": {"path": "a.csv"}},
    }
    (found,) = Gate(ceilings={"epsilon": 2}).judge([Record(**cell | fields)]).findings
    assert (found.outcome, why in found.reason) == ("inconclusive", True)


def test_a_fall_in_accuracy_is_reported_and_one_to_the_commonest_class_fails(clinic, cli):
    leakgrid.run(clinic("mine.py:Favour", factor=1), out="before")
    check = "check", "grid.toml", "--baseline", "before", "--fail-on", "leakier"
    assert "accuracy fell" not in cli(*check)[1]
    clinic("mine.py:Favour", factor=0.1)
    assert re.search(r"pass .* the accuracy fell from 9\d\.\d% to 8", cli(*check)[1])
    clinic("mine.py:Favour", factor=1e-9)
    status, printed = cli(*check)
    assert (status, "always guessing the commonest class" in printed) == (1, True)


def test_one_seed_that_falls_to_the_commonest_class_fails():
    def runs(*accuracies):
        cell = {"target": "t", "defense": "d", "attack": "a", "game": "membership", "status": "ok"}
        figures = [{"accuracy": a, "accuracy_low": a - 0.01, "accuracy_high": a + 0.01} for a in accuracies]
        usual = {"auc": 0.6, "commonest_accuracy": 0.76}
        return [Record(**cell, seed=seed, metrics=usual | each) for seed, each in enumerate(figures)]

    cases = regression_cases(runs(0.76, 0.85, 0.85), runs(0.85, 0.85, 0.85), "leakier")
    assert [case.name for case in cases if case.outcome == "fail"] == ["accuracy"]


def test_advice_names_only_options_that_the_command_has(clinic, cli):
    ceilings = [f"--max={ceiling}" for ceiling in ("person_auc=0.6", "attribute_advantage=0.1", "auc=0.6")]
    printed = cli("check", clinic("none"), *ceilings)[1]
    options = {name for parameter in get_command(app).commands["check"].params for name in parameter.opts}
    assert set(re.findall(r"--[a-z-]+", printed)) <= options
    assert "`person`" in printed


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_floors, "auc=0.5", "only accuracy takes a floor"),
        (parse_floors, "accuracy=80", "a fraction"),
        (parse_ceilings, "accuracy=0.8", "it takes a floor"),
        (parse_ceilings, "epsilon=nan", "finite"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(parse, text, cause):
    with pytest.raises(leakgrid.InputError, match=cause):
        parse([text])
