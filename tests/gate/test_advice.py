"""The advice is followed as it is printed, and must settle what it says it will."""

import shlex

import pytest

from leakgrid.core.record import Record
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate.advice import steps
from leakgrid.gate.ceilings import Verdict
from leakgrid.gate.findings import Cause, Finding
from leakgrid.reports.results import Results
from tests.harness import SMALL_TOML

MODEL = """
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

inputs, labels = load_digits(return_X_y=True)
table = pd.DataFrame(inputs).add_prefix("p").assign(label=labels).sample(frac=1, random_state=0)
inside, outside = table[:900], table[900:]

def train(inputs, labels):
    return GaussianNB(var_smoothing=0.1).fit(inputs, labels)

def bayes():
    return train(inside.drop(columns="label"), inside.label)

def neighbours():
    return KNeighborsClassifier(50).fit(inside.drop(columns="label"), inside.label)
"""
ROWS = "--members", "in.csv", "--non-members", "out.csv"


@pytest.fixture
def model(tmp_path, monkeypatch, tables_only):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    exec(MODEL, made := {})
    made["inside"].to_csv("in.csv", index=False)
    made["outside"].to_csv("out.csv", index=False)
    return made


def advised(printed):
    (command,) = (line for line in printed.splitlines() if line.startswith("    leakgrid "))
    return shlex.split(command)[1:]


def test_a_weak_audit_is_told_which_attack_to_add(cli, tmp_path, model):
    status, printed = cli("audit", "model.py:bayes", *ROWS, "--attack", "loss", "--max", "auc=0.7")
    assert (status, advised(printed)[-2:]) == (3, ["--attack", "lira"])
    assert shlex.join(advised(printed)) in (tmp_path / "leakgrid-out/leaderboard.md").read_text()
    status, printed = cli(*advised(printed))
    assert (status, "Next, for" in printed) == (0, False)


def test_predictions_are_told_to_bring_the_model(cli, model):
    table = model["table"]
    scores = model["bayes"]().predict_proba(table.drop(columns="label"))
    answers = table[["label"]].assign(member=table.index.isin(model["inside"].index))
    answers.assign(**{str(digit): scores[:, digit] for digit in range(10)}).to_csv("p.csv", index=False)
    status, printed = cli("audit", "p.csv", "--max", "auc=0.7")
    assert status == 3
    ours = {"MODEL": "model.py:bayes", "MEMBERS": "in.csv", "NON-MEMBERS": "out.csv"}
    ours["FILE.py:FUNCTION"] = "model.py:train"
    assert cli(*(ours.get(word, word) for word in advised(printed)))[0] == 0


def test_a_model_that_stores_its_rows_is_told_to_keep_its_file_private(cli, model):
    command = (
        "audit",
        "model.py:neighbours",
        *ROWS,
        "--attack",
        "loss",
        "--max",
        "auc=0.7",
        "--accept-loss-only",
    )
    status, printed = cli(*command, "--release", "model")
    assert status == 1
    assert cli(*advised(printed))[0] == 0


def test_a_grid_with_no_ceilings_is_told_to_add_its_control(cli, tmp_path, model):
    (tmp_path / "grid.toml").write_text(SMALL_TOML)
    printed = cli("run", "grid.toml")[1]
    assert "Add the defense untrained" in printed
    assert advised(printed) == ["run", "grid.toml"]


@pytest.mark.parametrize("command", [(), ("run", "grid.toml"), ("audit", "model.onnx")])
@pytest.mark.parametrize("cause", [cause for cause in Cause if cause not in (Cause.BELOW, Cause.MET)])
def test_every_cause_has_an_action_and_a_command(cause, command, tmp_path):
    record = Record(target="net", defense="none", attack="loss", seed=0, game="membership", status="ok")
    found = Finding("net", "none", "worst_group_auc", 0.6, "inconclusive", "", cause=cause)
    (step,) = steps(Results(tmp_path, "", [record], QUESTIONS, command, "audit" in command), Verdict([found]))
    assert step.action.endswith(".")
    assert step.command.startswith(shlex.join(["leakgrid", *command]) if command else "the same call")
