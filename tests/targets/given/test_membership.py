import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from leakgrid.core.data import Rows
from leakgrid.core.recipe import Recipe
from leakgrid.training.loop import fit
from tests.audited import audit, digit_rows

pytestmark = pytest.mark.usefixtures("unreported")

ROWS = digit_rows(400)
FOREST = RandomForestClassifier(10, random_state=0).fit(*ROWS[0])


def test_clones_let_lira_and_rmia_find_what_the_loss_attack_misses(tmp_path):
    found = audit(tmp_path, FOREST, *ROWS, references=8)
    assert list(found.status) == ["ok"] * 6
    assert found.knowledge["lira"] == "8 reference models"
    for attack in ("lira", "rmia", "stand-ins"):
        assert found.tpr_at_1pct[attack] > found.tpr_at_1pct["loss"] + 0.05
    assert min(found.auc["lira"], found.auc["rmia"]) > found.auc["loss"] + 0.05
    assert found.reason.isna().all()


def test_rows_that_the_model_never_saw_show_nothing_and_cannot_pass_for_members(tmp_path):
    inputs, labels = digit_rows(800)[1]
    sides = (inputs[:400], labels[:400]), (inputs[400:], labels[400:])
    found = audit(tmp_path, GaussianNB(var_smoothing=0.1).fit(*ROWS[0]), *sides, max={"auc": 0.6})
    assert ((found.auc_low < 0.5) & (found.auc_high > 0.5)).all()
    assert found.attrs["verdict"] == "inconclusive"
    assert "give every row that it was trained on" in found.reason["lira"]


def test_a_black_box_says_what_it_lacks_and_cannot_pass_unless_that_is_accepted(tmp_path):
    def ask(rows):
        asked.append(len(rows))
        return FOREST.predict_proba(rows)

    asked = []
    found = audit(tmp_path, ask, *ROWS, max="auc=0.99")
    assert found.status.to_dict() == {
        "loss": "ok",
        "lira": "not_applicable",
        "rmia": "not_applicable",
        "stand-ins": "ok",
        "quantile": "ok",
        "whole-answer": "ok",
    }
    assert "--train" in found.reason["lira"]
    assert found.attrs["verdict"] == "inconclusive"
    assert sum(asked) == 800
    assert (
        audit(tmp_path, ask, *ROWS, max="auc=0.99", accept_loss_only=True, references=0).attrs["verdict"]
        == "pass"
    )


def test_a_training_function_gets_known_halves_and_the_result_follows_the_seed(tmp_path):
    def train(inputs, labels):
        sizes.append((type(inputs), len(inputs)))
        network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        fit(network, Rows(inputs, labels), Recipe(150, 200, 0.03), seed=0)
        return network

    sizes, draws = [], torch.Generator().manual_seed(0)
    sides = [(torch.tensor(inputs[:200]), torch.randint(10, (200,), generator=draws)) for inputs, _ in ROWS]
    model = train(*sides[0])
    state = torch.get_rng_state()
    first, second = (audit(tmp_path, model, *sides, train=train, references=2) for _ in range(2))
    assert sizes == [(torch.Tensor, 200)] * 5
    assert (first.auc > 0.97).all()
    assert first.auc.equals(second.auc)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("model", "train", "status", "reason"),
    [
        (FrozenEstimator(FOREST), None, "failed", "ignores its rows"),
        (FOREST, lambda inputs, labels: None, "failed", "must return its model"),
        (FOREST, lambda inputs, labels: 1 / 0, "failed", "ZeroDivisionError"),
        (FOREST, lambda *rows: KNeighborsClassifier(150).fit(*rows), "ok", "not trained alike"),
    ],
    ids=["frozen", "no model", "raises", "unlike"],
)
def test_faulty_references_never_give_a_pass(tmp_path, model, train, status, reason):
    found = audit(tmp_path, model, *ROWS, train=train, references=2, max={"auc": 0.99}, accept_loss_only=True)
    assert (found.status["loss"], found.status["lira"]) == ("ok", status)
    assert reason in found.reason["lira"]
    assert found.attrs["verdict"] == "inconclusive"


def test_labels_alone_leak_through_the_decision_boundary_of_images(tmp_path):
    images = [(inputs.reshape(-1, 8, 8), labels) for inputs, labels in ROWS]
    model = LogisticRegression(C=100, max_iter=300).fit(*ROWS[0])
    found = audit(tmp_path, model, *images, outputs="labels", references=4, inversion_queries=0)
    assert found.queries["lira"] == 16 * 800
    assert found.auc["lira"] > found.auc["loss"] + 0.03


def test_a_budget_takes_a_fair_sample_and_stops_every_attack(tmp_path):
    def ask(rows):
        asked.append(len(rows))
        return FOREST.predict_proba(rows.reshape(-1, 64))

    asked, images = [], [(inputs.reshape(-1, 8, 8), labels) for inputs, labels in ROWS]
    found = audit(tmp_path, ask, *images, budget=100, batch_size=64, inversion_queries=5000)
    assert asked == [64, 36]
    assert list(found.index[found.status == "ok"]) == ["loss"]
    assert found.queries["loss"] == 100
    assert "0 of the budget are left" in found.reason["probe"]
    assert np.isclose(found.member_accuracy["loss"], 1, atol=0.05)
