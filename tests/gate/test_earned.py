"""A model passes only when the audit has shown that it could have found a leak."""

import errno
import json
import os
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from torch import nn

import leakgrid
from leakgrid.attacks.mi_face import MiFace
from leakgrid.benchmark.catalog import ATTACKS, Catalog
from leakgrid.defenses.rounding import Rounding
from leakgrid.plugin import Inverted, MembershipAttack
from leakgrid.utils.subsets import subset
from tests.audited import audit, digit_rows, logits, predictions
from tests.harness import SMALL_TOML, small_grid

pytestmark = pytest.mark.usefixtures("tables_only")
DRAWS = np.random.default_rng(0)
X = DRAWS.normal(size=(6000, 8)).astype(np.float32)
Y = (X[:, :3] + 1.2 * DRAWS.normal(size=(6000, 3))).argmax(1)
LEAKY = RandomForestClassifier(8, min_samples_leaf=3, random_state=0)
LENIENT = {"max": {"auc": 0.99}, "attacks": ["lira"]}


def rows(*spans):
    picked = np.concatenate([np.arange(*span) for span in spans])
    return X[picked], Y[picked]


def fitted(estimator, count):
    return clone(estimator).fit(*rows((0, count)))


MODEL = fitted(LEAKY, 500)
LINEAR = fitted(LogisticRegression(), 500)
SIDES = rows((0, 500)), rows((3000, 3500))


@pytest.fixture
def plug_in(monkeypatch):
    def add(attack):
        find = Catalog.find
        monkeypatch.setattr(
            Catalog,
            "find",
            lambda self, name, at: (
                attack if self is ATTACKS and name == attack.name else find(self, name, at)
            ),
        )

    return add


@pytest.mark.parametrize(("count", "size"), [(100, 50), (101, 50), (100, 80), (100, 7), (103, 40)])
def test_references_get_the_rows_asked_for_and_take_turns(count, size):
    masks = torch.stack([subset(count, size, number, 0) for number in range(42)])
    assert set(masks.sum(1).tolist()) <= {size, count - size if abs(2 * size - count) == 1 else size}
    assert 0 < masks.sum(0).min() <= masks.sum(0).max() < 42


@pytest.mark.parametrize(
    ("members", "others", "options", "size"),
    [
        (300, 300, {}, 300),
        (800, 200, {}, 800),
        (2000, 150, {}, 2000),
        (150, 2000, {}, 150),
        (1000, 1000, {"budget": 400}, 1000),
    ],
)
def test_references_train_on_as_many_rows_as_the_model_did(tmp_path, members, others, options, size):
    def train(inputs, labels):
        sizes.append(len(labels))
        return clone(LEAKY).fit(inputs, labels)

    sizes, sides = [], (rows((0, members)), rows((3000, 3000 + others)))
    found = audit(tmp_path, fitted(LEAKY, members), *sides, train=train, **LENIENT, **options)
    assert sizes == [size] * 16
    assert found.auc["lira"] == pytest.approx(0.82, abs=0.06)
    assert found.control_auc["lira"] == pytest.approx(found.auc["lira"], abs=0.06)
    assert found.attrs["verdict"] == "pass", found.reason["lira"]


def test_a_sample_of_the_members_passes_only_if_there_are_rows_for_its_references(tmp_path):
    model, sample = fitted(LEAKY, 1500), rows((0, 400))
    enough = audit(tmp_path, model, sample, rows((3000, 5000)), trained_on=1500, attacks="lira")
    assert "each trained on 1,500 rows" in (tmp_path / "out/leaderboard.md").read_text()
    assert enough.auc["lira"] > 0.72
    few = audit(tmp_path, model, sample, rows((3000, 3400)), trained_on=1500, **LENIENT)
    assert (few.attrs["verdict"], "the model did on 1,500" in few.reason["lira"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("model", "sides", "options"),
    [
        (fitted(LEAKY, 2500), SIDES, {}),
        (MODEL, SIDES, {"train": lambda *rows: LogisticRegression().fit(*rows)}),
        (MODEL, SIDES, {"train": lambda *rows: clone(LEAKY).set_params(min_samples_leaf=8).fit(*rows)}),
        (CalibratedClassifierCV(FrozenEstimator(MODEL)).fit(*rows((4000, 4500))), SIDES, {}),
        (CalibratedClassifierCV(FrozenEstimator(LINEAR)).fit(*rows((4000, 4500))), SIDES, {}),
        (MODEL, (rows((0, 330), (5000, 5170)), SIDES[1]), {}),
        (MODEL, (rows((0, 330)), rows((330, 500), (3000, 3330))), {}),
    ],
    ids=[
        "part of the members",
        "another family",
        "other settings",
        "frozen",
        "frozen and hardly leaky",
        "false members",
        "false non-members",
    ],
)
def test_references_that_are_unlike_the_model_clear_nothing(tmp_path, model, sides, options):
    found = audit(tmp_path, model, *sides, accept_loss_only=True, **LENIENT, **options)
    assert found.attrs["verdict"] == "inconclusive"
    assert "--train" in found.reason["lira"]


def test_two_references_give_no_control_and_so_no_pass(tmp_path):
    assert audit(tmp_path, MODEL, *SIDES, references=2, **LENIENT).attrs["verdict"] == "inconclusive"


@pytest.mark.parametrize("members", [2000, 4000])
def test_logistic_regression_on_adult_passes(tmp_path, data_dir, members):
    table = pd.read_csv(data_dir / "adult/adult.data", header=None).sample(6000, random_state=1)
    inputs = pd.get_dummies(table.iloc[:, :-1], dtype=float)
    inputs, labels = ((inputs - inputs.mean()) / inputs.std()).to_numpy(), table.iloc[:, -1].to_numpy()
    sides = [
        (inputs[part], labels[part])
        for part in (slice(members), slice(members, 4000 + members // 4000 * 1000))
    ]
    found = audit(tmp_path, LogisticRegression(max_iter=300).fit(*sides[0]), *sides, max={"auc": 0.6})
    assert found.attrs["verdict"] == "pass", found.reason.tolist()


@pytest.mark.parametrize("leak", ["level", "rival", None])
def test_the_whole_answer_is_read(tmp_path, leak):
    table = logits(1200, gap=0)
    if leak == "level":
        table.iloc[:, 2:] += table[["member"]].to_numpy()
    if leak == "rival":  # The wrong classes swap their scores, so the true class's margin stays as it is.
        scores, wrong = (
            table.iloc[:, 2:].to_numpy(copy=True),
            table.columns[2:].to_numpy() != table[["label"]].to_numpy(),
        )
        ordered = np.sort(scores[wrong].reshape(-1, 2))
        scores[wrong] = np.where(table[["member"]] == 1, ordered, ordered[:, ::-1]).ravel()
        table.iloc[:, 2:] = scores
    found = audit(tmp_path, table, outputs="logits", max={"auc": 0.6}, accept_loss_only=True)
    assert found.auc_low["loss"] < 0.5 < found.auc_high["loss"]
    assert found.attrs["verdict"] == ("fail" if leak else "pass")
    assert found.auc["whole-answer"] > 0.7 if leak else abs(found.auc["whole-answer"] - 0.5) < 0.05


def test_a_ceiling_brings_the_attacks_that_need_no_references(tmp_path):
    grid = small_grid(attacks={"name": "rmia", "references": 2})
    assert len(leakgrid.run(grid, out=tmp_path)) == 1
    assert list(leakgrid.run(grid | {"max": {"auc": 0.9}}, out=tmp_path).attack[1:]) == [
        "loss",
        "whole-answer",
    ]


class Peeking(MembershipAttack):
    name: ClassVar[str] = "peeking"

    def score(self, oracle, challenge):
        oracle(challenge.candidates.inputs)
        return -torch.arange(len(challenge.candidates)) - challenge.candidates.inputs[:, 0]


class ByLabels(MembershipAttack):
    name: ClassVar[str] = "by-labels"
    access: ClassVar[str] = "labels"

    def score(self, oracle, challenge):
        return oracle.whole_answer(challenge.candidates.inputs).amax(1)


def test_the_order_of_the_rows_says_nothing_and_a_plug_in_clears_nothing(tmp_path, plug_in):
    plug_in(Peeking)
    for arguments in ((MODEL, *SIDES), (predictions(1000).sort_values("member", ascending=False),)):
        found = audit(tmp_path, *arguments, attacks="peeking", max={"auc": 0.99})
        assert found.auc["peeking"] == pytest.approx(0.5, abs=0.05)
        assert found.attrs["verdict"] == "inconclusive"


def test_an_attack_on_labels_gets_labels_alone(tmp_path, plug_in):
    plug_in(ByLabels)
    given = audit(tmp_path, MODEL, *SIDES, attacks="by-labels")
    trained = leakgrid.run(small_grid(attacks="by-labels"), out=tmp_path / "grid")
    assert all("same score" in found.reason.item() for found in (given, trained))


def test_ties_neither_invent_nor_hide_members(tmp_path):
    blind = LogisticRegression().fit(*rows((4000, 6000)))
    found = audit(tmp_path, blind.predict, *SIDES, references=4)
    assert (found.auc - 0.5).abs().max() < 0.05
    unique = DRAWS.integers(10, size=6000)
    sides = (X[:1000], unique[:1000]), (X[1000:2000], unique[1000:2000])
    assert (
        audit(tmp_path, RandomForestClassifier(8).fit(*sides[0]), *sides, references=4).tpr_at_01pct["rmia"]
        > 0.1
    )


def table(inputs, labels, **columns):
    return pd.DataFrame(inputs).add_prefix("x").assign(**columns, label=labels)


@pytest.mark.parametrize("start", [0, 500])
def test_overlap_is_found_before_sampling_and_in_spite_of_an_identifier(tmp_path, start):
    members, others = (
        table(*SIDES[0], id=range(500)),
        table(*rows((0, 100), (3000, 3400)), id=range(start + 499, start - 1, -1)),
    )
    found = audit(
        tmp_path, lambda part: MODEL.predict_proba(part.to_numpy()[:, :8]), members, others, budget=200
    )
    assert "20% of the non-members are also among the members" in found.reason["loss"]


@pytest.mark.parametrize(("copies", "numbered"), [(1, True), (2, False), (4, True)])
def test_a_grid_finds_rows_that_repeat(tmp_path, copies, numbered):
    repeated = pd.concat([table(*rows((0, 300)))] * copies)
    repeated.assign(**{"id": range(len(repeated))} if numbered else {}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    table(*rows((300, 500)), **{"id": range(2000, 2200)} if numbered else {}).to_csv(
        tmp_path / "test.csv", index=False
    )
    data = {"name": "table", "path": tmp_path / "rows.csv", "test": tmp_path / "test.csv"}
    target = {"model": "soft", "data": data, "learning_rate": 0.05}
    grid = {"targets": target, "attacks": "loss", "max": {"auc": 0.9}}
    found = leakgrid.run(grid, out=tmp_path / "out", accept_loss_only=True)
    assert found.attrs["verdict"] == ("pass" if copies == 1 else "inconclusive")
    assert copies == 1 or "rows repeat" in found.reason[0]


def test_a_few_categories_repeat_of_themselves_and_raise_no_warning(tmp_path):
    categories = pd.DataFrame(DRAWS.integers(6, size=(2000, 3))).astype(str)
    inputs = pd.get_dummies(categories, dtype=float).assign(noise=DRAWS.normal(size=2000)).to_numpy()
    labels = (categories[0] > "2").to_numpy()
    for columns in (slice(None), slice(-1)):
        sides = [(inputs[part, columns], labels[part]) for part in (slice(1000), slice(1000, None))]
        assert (
            audit(tmp_path, LogisticRegression().fit(*sides[0]), *sides, attacks="loss").reason.isna().all()
        )


def test_untrained_networks_of_two_classes_never_fail_a_likeness_ceiling(tmp_path, monkeypatch):
    monkeypatch.setattr("leakgrid.games.inversion.judge.STEPS", 5)
    sides = [(inputs.reshape(-1, 1, 8, 8), labels) for inputs, labels in digit_rows(170, classes=2)]
    for seed in range(6):
        torch.manual_seed(seed)
        found = audit(tmp_path, nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), *sides, attacks="mi-face")
        assert found.likeness_low.item() < 0.1 < found.likeness_high.item() - found.likeness_low.item()


def test_an_attacks_own_figures_overwrite_none_of_ours(tmp_path, monkeypatch):
    def invert(self, oracle, challenge):
        oracle(images := torch.rand(10, *challenge.shape))
        return Inverted({10: images}, diagnostics={"accuracy": 7.0, "auc": 0.1, "seed": 9.0, "steps": 3.0})

    monkeypatch.setattr("leakgrid.games.inversion.judge.STEPS", 5)
    monkeypatch.setattr(MiFace, "invert", invert)
    (cell,) = leakgrid.run(small_grid(attacks="mi-face"), out=tmp_path).itertuples()
    assert (cell.attack_accuracy, cell.attack_auc, cell.seed, cell.steps) == (7, 0.1, 0, 3)
    assert cell.accuracy < 1
    assert pd.isna(cell.auc)


def test_utility_repeats_under_a_noisy_defense(tmp_path, monkeypatch):
    monkeypatch.setattr(Rounding, "apply", lambda self, scores: scores + torch.rand_like(scores))
    first, second = (leakgrid.run(small_grid(defenses="rounding"), out=tmp_path / name) for name in "ab")
    assert first.accuracy[0] == second.accuracy[0]


def test_a_changed_digit_in_a_stage_changes_no_figure(tmp_path):
    before = leakgrid.run(small_grid(), out=tmp_path).auc[0]
    (path,) = tmp_path.glob("store/score-*/info.json")
    header = json.loads(path.read_text())
    header["info"]["metrics"]["auc"] = 0.1
    path.write_text(json.dumps(header))
    assert leakgrid.run(small_grid(), out=tmp_path).auc[0] == before


@pytest.mark.parametrize(
    "full_at", ["records.json", "results.csv", "report.html", "leaderboard.md", "junit.xml"]
)
def test_a_full_disk_leaves_no_earlier_pass(tmp_path, cli, monkeypatch, full_at):
    out = tmp_path / "out"
    command = (
        "audit",
        tmp_path / "p.csv",
        "--max",
        "auc=0.6",
        "--accept-loss-only",
        "--out",
        out,
        "--junit",
        out / "junit.xml",
    )
    predictions(1000, gap=0).to_csv(tmp_path / "p.csv")
    assert cli(*command)[0] == 0

    def replace(source, target, plain=os.replace):
        if str(target).endswith(full_at):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        plain(source, target)

    monkeypatch.setattr(os, "replace", replace)
    predictions(1000, gap=2).to_csv(tmp_path / "p.csv")
    assert cli(*command)[0] == 1
    left = "".join(path.read_text() for path in out.glob("[!.]*.*"))
    assert "Verdict: pass" not in left
    assert 'failures="0"' not in left


def test_junit_overwrites_no_input_and_no_result(tmp_path, cli):
    predictions().to_csv(scores := tmp_path / "p.csv")
    (grid := tmp_path / "grid.toml").write_text(SMALL_TOML)
    for command, path in (
        (("audit", scores), scores),
        (("audit", scores), tmp_path / "out/results.csv"),
        (("check", grid, "--max", "auc=0.6"), grid),
        (("check", grid, "--baseline", scores), scores),
    ):
        status, printed = cli(*command, "--junit", path, "--out", tmp_path / "out")
        assert (status, "--junit would overwrite" in printed) == (2, True)
    assert (grid.read_text(), len(pd.read_csv(scores))) == (SMALL_TOML, 300)
