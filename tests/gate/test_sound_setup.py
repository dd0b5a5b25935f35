"""Every ceiling needs a sound set-up, and an average does not excuse a class."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge

import leakgrid
from leakgrid.core.defense import Trained
from leakgrid.defenses.plain import Plain
from leakgrid.defenses.rounding import Rounding
from tests.audited import audit, encoded, fitted, people, predictions
from tests.harness import small_grid

pytestmark = pytest.mark.usefixtures("unreported")


def with_a_rare_class():
    """The members of one class in forty are all given away, and nobody else is."""
    table = predictions(6000, 0)
    rare = table.index % 80 < 2
    table.loc[rare, "label"], table.loc[~rare & (table.label == "éland"), "label"] = "éland", "cat"
    table.loc[rare & (table.member == 1), ["cat", "dog", "éland"]] = 0.0005, 0.0005, 0.999
    return table


@pytest.mark.parametrize(
    ("ceilings", "verdict"),
    [
        ({"auc": 0.6}, 3),
        ({"auc": 0.6, "worst_group_auc": 0.7}, 1),
        ({"auc": 0.6, "worst_group_auc": 0.99999}, 3),
        ({"auc": 0.99}, 0),
    ],
)
def test_a_class_that_is_surely_above_a_ceiling_is_named(tmp_path, cli, ceilings, verdict):
    with_a_rare_class().to_csv(tmp_path / "p.csv", index=False)
    options = [f"--max={metric}={value}" for metric, value in ceilings.items()]
    command = "audit", tmp_path / "p.csv", "--attack=loss", "--accept-loss-only", "--out", tmp_path / "out"
    status, printed = cli(*command, *options)
    assert status == verdict
    assert ("'éland'" in printed) == (ceilings.get("worst_group_auc", ceilings["auc"]) < 0.9)


def test_a_ceiling_on_groups_takes_the_place_of_that_on_each_class(tmp_path):
    table, options = with_a_rare_class(), {"attacks": ["loss"], "accept_loss_only": True}
    table.loc[table.index % 240 == 1, ["cat", "dog", "éland"]] = 0.3, 0.3, 0.4
    for ceilings, verdict in (({}, "inconclusive"), ({"worst_group_auc": 0.97}, "pass")):
        assert audit(tmp_path, table, max={"auc": 0.6} | ceilings, **options).attrs["verdict"] == verdict


def test_many_classes_raise_no_false_alarm(tmp_path):
    table = predictions(6000, 0.2, [f"c{n}" for n in range(150)])
    found = audit(tmp_path, table, attacks=["loss"], accept_loss_only=True, max={"auc": 0.59})
    assert found.attrs["verdict"] == "pass"


@pytest.mark.parametrize("options", [{}, {"attacks": ["csmia"]}, {"references": 0}], ids=str)
def test_an_attribute_ceiling_does_not_pass_on_the_wrong_members(tmp_path, options):
    members, others = people(1000)
    model = fitted(encoded(RandomForestClassifier(10, random_state=0)), members, "income")
    mixed = [pd.concat([members[half], others[half]]) for half in (slice(500), slice(500, None))]
    options = {"label": "income", "sensitive": ["town"], "references": 8} | options
    found = audit(tmp_path, model, *mixed, max={"attribute_advantage": 0.1}, **options)
    assert found.attribute_advantage_high.max() < 0.1
    assert found.attrs["verdict"] == "inconclusive"


def test_an_attribute_ceiling_passes_on_the_right_ones(tmp_path):
    members, others = people(1000)
    model = fitted(encoded(LogisticRegression()), members, "income")
    options = {"label": "income", "sensitive": ["town"], "attacks": ["csmia"]}
    found = audit(tmp_path, model, members, others, max={"attribute_advantage": 0.1}, **options)
    assert found.attrs["verdict"] == "pass"


@pytest.mark.parametrize(
    "spoil", [lambda weight: weight + 1e-6, torch.zeros_like, lambda w: 50 * torch.randn_like(w)]
)
def test_a_trained_model_at_chance_passes_nothing(tmp_path, monkeypatch, spoil):
    def fit_nothing(self, job):
        network = job.network()
        network.load_state_dict({name: spoil(weight) for name, weight in network.state_dict().items()})
        return Trained(network)

    monkeypatch.setattr(Plain, "train", fit_nothing)
    torch.manual_seed(0)
    grid = small_grid(defenses=["none", "untrained"], seeds=[0, 1, 2], max={"auc": 0.7})
    found = leakgrid.run(grid, out=tmp_path, accept_loss_only=True)
    assert found.attrs["verdict"] == "inconclusive"
    assert found.reason.notna().tolist() == (found.defense == "none").tolist()


def test_an_output_defense_that_leaves_only_chance_passes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Rounding, "apply", lambda self, scores: scores[torch.randperm(len(scores))])
    found = leakgrid.run(
        small_grid(defenses="rounding", max={"auc": 0.7}), out=tmp_path, accept_loss_only=True
    )
    assert found.attrs["verdict"] == "inconclusive"
    assert "behind its output defenses" in found.reason[0]


def test_a_frozen_regressor_inside_a_wrapper_passes_nothing(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(900, 8))
    members, others, spare = ((rows[:, 1:], rows[:, :2].sum(1)) for rows in np.split(inputs, 3))
    model = StackingRegressor([("fixed", FrozenEstimator(Ridge().fit(*members)))]).fit(*spare)
    found = audit(tmp_path, model, members, others, attacks=["lira"], max={"auc": 0.9})
    assert found.attrs["verdict"] == "inconclusive"
    assert "keep its fitted" in found.reason["lira"]
