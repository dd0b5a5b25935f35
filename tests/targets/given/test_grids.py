"""A given model in a grid, and an audit through the grid's engine."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import leakgrid
from leakgrid.core import stage
from tests.audited import audit, digit_rows, predictions
from tests.harness import kinds, small_grid, stored

pytestmark = pytest.mark.usefixtures("tables_only")
ROWS = digit_rows(200)
SIDES = {"members": ROWS[0], "non_members": ROWS[1]}
IMAGES = [(inputs.reshape(-1, 8, 8), labels) for inputs, labels in ROWS]
FOREST = RandomForestClassifier(5, random_state=0).fit(*ROWS[0])
LINEAR = LogisticRegression(C=0.1).fit(*ROWS[0])
TRAIN = """
import os
from pathlib import Path
from sklearn.tree import DecisionTreeClassifier

def train(inputs, labels):
    with Path(__file__).with_name("log").open("a") as log:
        print(os.getpid(), len(labels), file=log)
    return DecisionTreeClassifier(min_samples_leaf=3, random_state=0).fit(inputs.reshape(-1, 64), labels)
"""


@pytest.fixture
def train(tmp_path):
    (tmp_path / "recipe.py").write_text(TRAIN)
    return f"{tmp_path}/recipe.py:train"


def trainings(folder):
    """The process and the rows of each training since the last call."""
    log = folder / "log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [tuple(map(int, line.split())) for line in lines]


def test_an_audit_and_the_same_grid_give_equal_figures(tmp_path):
    options = {"references": 4, "budget": 300}
    ours = leakgrid.audit(FOREST, *ROWS, defenses=["labels-only"], seed=3, out=tmp_path / "a", **options)
    grid = {
        "targets": {"model": "given", "source": FOREST, **SIDES, **options},
        "defenses": ["none", "labels-only"],
        "attacks": ["loss", "lira", "rmia", "stand-ins", "quantile", "whole-answer"],
        "seeds": 3,
    }
    theirs = leakgrid.run(grid, out=tmp_path / "b")
    assert set(ours.status) == {"ok"}
    assert (set(ours.defense), set(theirs.defense)) == ({"as given", "labels-only"}, {"none", "labels-only"})
    pd.testing.assert_frame_equal(*(frame.drop(columns=["defense", "seconds"]) for frame in (ours, theirs)))


def test_every_kind_of_model_is_ranked_on_one_board(tmp_path):
    (tmp_path / "linear.onnx").write_bytes(to_onnx(LINEAR, ROWS[0][0][:1]).SerializeToString())
    predictions(400, gap=5).to_csv(tmp_path / "scores.csv")
    layer = nn.Linear(64, 10)
    layer.load_state_dict({"weight": torch.tensor(LINEAR.coef_), "bias": torch.tensor(LINEAR.intercept_)})
    twin = RandomForestClassifier(5, max_depth=3, random_state=0).fit(*ROWS[0])
    sources = [FOREST, twin, layer, lambda rows: LINEAR.predict_proba(rows), tmp_path / "linear.onnx"]
    targets = [
        {"model": "given", "source": sources, **SIDES},
        {"model": "given", "source": str(tmp_path / "scores.csv"), "name": "scored"},
    ]
    found = (
        leakgrid.run({"targets": targets, "attacks": "loss"}, out=tmp_path / "out").set_index("target").auc
    )
    assert found[["Linear", "lambda"]].tolist() == pytest.approx([found["linear.onnx"]] * 2, abs=1e-3)
    assert found["RandomForestClassifier"] > found["RandomForestClassifier #2"]
    page = (tmp_path / "out/leaderboard.md").read_text()
    assert "| 1 | scored |" in page
    assert "| 2 | RandomForestClassifier |" in page


def test_a_grid_file_finds_its_model_beside_it(tmp_path, train, cli):
    (tmp_path / "model.onnx").write_bytes(to_onnx(FOREST, ROWS[0][0][:1]).SerializeToString())
    for name, (inputs, labels) in zip("ab", ROWS, strict=True):
        np.savez(tmp_path / name, x=inputs, y=labels)
    (tmp_path / "grid.toml").write_text(
        """
        defenses = ["none", "dp-sgd", "untrained"]
        attacks = ["rmia", "one-run"]
        [[targets]]
        model = "given"
        source = "model.onnx"
        members = "a.npz"
        non-members = "b.npz"
        train = "recipe.py:train"
        references = 2
        """
    )
    assert cli("run", tmp_path / "grid.toml", "--out", tmp_path / "out")[0] == 0
    found = pd.read_csv(tmp_path / "out/results.csv")
    ran = found[found.status == "ok"]
    assert (set(ran.defense), set(ran.attack)) == ({"none"}, {"rmia", "loss", "whole-answer"})
    assert found.reason[found.status != "ok"].notna().all()
    assert len(trainings(tmp_path)) == 2
    assert (
        cli("run", tmp_path / "grid.toml", "--out", tmp_path / "out", "--dry-run")[1].count(" cached ") == 3
    )


def test_more_references_train_only_the_new_ones_and_a_new_recipe_all(tmp_path, train):
    def count(model=FOREST, **options):
        audit(tmp_path, model, *ROWS, train=train, attacks=["lira"], **options)
        return len(trainings(tmp_path))

    assert [count(references=4), count(references=8), count(references=8, defenses="rounding")] == [4, 4, 0]
    (tmp_path / "recipe.py").write_text(TRAIN.replace("leaf=3", "leaf=2"))
    assert count(references=4) == 4
    assert count(LINEAR, references=4) == 4  # The recipe may read a settings file, which changed the model.


def test_a_trained_targets_references_are_added_to_as_well(tmp_path):
    for count in (2, 6):
        before = stored(tmp_path)
        leakgrid.run(small_grid(attacks={"name": "lira", "references": count}), out=tmp_path, device="cpu")
    assert kinds(stored(tmp_path).keys() - before.keys()) == ["attack", "references", "references", "score"]


def test_references_of_images_are_not_trained_again_for_altered_rows(tmp_path, train):
    options = {"train": train, "attacks": ["lira"]}
    audit(tmp_path, FOREST, *IMAGES, references=2, **options)
    resumed = audit(tmp_path, FOREST, *IMAGES, references=4, **options)
    assert len(trainings(tmp_path)) == 4
    assert resumed.queries["lira"] == 16 * 400
    assert (
        resumed.auc["lira"] == audit(tmp_path / "fresh", FOREST, *IMAGES, references=4, **options).auc["lira"]
    )


def test_references_spread_over_workers_and_the_figures_stay(tmp_path, train):
    options = {"train": train, "attacks": ["lira"], "references": 6}
    spread = audit(tmp_path / "two", FOREST, *IMAGES, workers=2, **options)
    processes = [process for process, _ in trainings(tmp_path)]
    assert (len(processes), len(set(processes) - {os.getpid()})) == (6, 2)
    assert spread.auc.equals(audit(tmp_path / "one", FOREST, *IMAGES, **options).auc)


def test_a_changed_model_is_never_served_from_the_store(tmp_path):
    state = {"model": LINEAR}
    found = []
    for model in (LINEAR, FOREST, LINEAR):
        state["model"] = model
        found.append(
            audit(tmp_path, lambda rows: state["model"].predict_proba(rows), *ROWS, attacks="loss").auc[
                "loss"
            ]
        )
    assert found[0] == found[2] < found[1]


def test_a_callable_that_changes_on_made_up_rows_alone_is_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr("leakgrid.games.inversion.judge.STEPS", 5)
    real = {row.tobytes() for inputs, _ in IMAGES for row in inputs}

    def model(rows):
        scores = LINEAR.predict_proba(rows.reshape(-1, 64))
        return np.where(
            [[row.tobytes() in real or not Path(tmp_path / "guard").exists()] for row in rows], scores, 0.1
        )

    before = audit(tmp_path, model, *IMAGES, attacks="gamin-shared(queries=1280)")
    (tmp_path / "guard").touch()
    after = audit(tmp_path, model, *IMAGES, attacks="gamin-shared(queries=1280)")
    assert before.likeness.item() > 0.3 > after.likeness.item()


def test_an_upgrade_serves_nothing_of_the_old_code(tmp_path, monkeypatch):
    first = audit(tmp_path, FOREST, *ROWS, references=2)
    before = stored(tmp_path / "out")
    assert audit(tmp_path, FOREST, *ROWS, references=2).evidence.equals(first.evidence)
    assert stored(tmp_path / "out") == before
    monkeypatch.setattr(stage, "code_version", lambda: ["another"])
    audit(tmp_path, FOREST, *ROWS, references=2)
    assert len(stored(tmp_path / "out")) == 2 * len(before)


def test_a_dry_run_asks_no_callable(tmp_path):
    grid = {"targets": {"model": "given", "source": lambda rows: 1 / 0, **SIDES}, "attacks": "loss"}
    assert leakgrid.run(grid, out=tmp_path / "out", dry_run=True).queries.tolist() == [400]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": ["lria"]}, "nearest: .*lira"),
        ({"defenses": ["rounding(decimals=1"]}, "write settings as in"),
        ({"defenses": ["rounding(decimal=1)"]}, "nearest: decimals"),
        ({"trained_on": 100}, "there are 200 members"),
        ({"device": "tpu"}, "auto, cpu or cuda"),
    ],
)
def test_a_faulty_option_of_the_engine_is_named(tmp_path, options, message):
    with pytest.raises(leakgrid.InputError, match=message):
        audit(tmp_path, FOREST, *ROWS, **options)
