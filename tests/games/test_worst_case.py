"""Canaries, the references' turns as the target, and what the boards and the gate make of them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import leakgrid
from leakgrid.attacks.membership.whole_answer import WholeAnswer
from leakgrid.benchmark.grid import read_grid
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.defenses.plain import Plain
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.worst_case.canaries import Planting
from leakgrid.games.worst_case.turns import take_turns
from leakgrid.utils.subsets import halves, random_half
from tests.audited import audit, digit_rows
from tests.harness import SMALL, small_grid
from tests.trained import sample

LIRA = "lira(references=4, worst_case=true)"
OVERFITTED = SMALL | {"model": "mlp1", "epochs": 40, "learning_rate": 0.004}
PICKY = """
from leakgrid.plugin import Trained, TrainingDefense, fit

class Picky(TrainingDefense):
    def train(self, job):
        first = job.rows.inputs[:, 0]
        fit(network := job.network(), job.rows[first == first.median()], job.recipe, job.seed)
        return Trained(network)
"""


def test_each_kind_of_canary_is_what_it_says(digits):
    planted = Planting(0)(digits)
    wrong, duplicated, strange = (planted.private[kind] for kind in planted.kinds.values())
    originals = planted.private[-planted.pinned :]
    assert len(wrong) == len(duplicated) == len(strange) == 250
    assert torch.equal(planted.private[planted.ordinary].inputs, digits.private.inputs)
    assert torch.equal(duplicated.inputs, originals.inputs)
    assert (duplicated.labels != originals.labels).all()

    def nearest(rows, among):
        return torch.cdist(rows.inputs.flatten(1), among.inputs.flatten(1)).min(1)

    source = nearest(wrong, digits.public)
    assert source.values.max() < 0.1 < nearest(wrong + duplicated, planted.public).values.min()
    assert (digits.public.labels[source.indices] != wrong.labels).all()
    assert (
        nearest(strange, digits.public).values.min()
        > nearest(digits.evaluation[:500], digits.public).values.max()
    )
    assert Planting(0)(digits).digest == planted.digest != Planting(1)(digits).digest


def test_a_tables_canaries_keep_to_each_columns_range(digits):
    low, span = torch.tensor([0.0, 5, -1e6]), torch.tensor([1.0, 0, 3e6])
    rows = Rows(low + span * torch.rand(400, 3), torch.arange(400) % 2)
    planted = Planting(0)(replace(digits, kind="table", private=rows, public=rows, classes=("a", "b")))
    strange = planted.private[planted.kinds["out-of-distribution"]].inputs
    assert ((low <= strange) & (strange <= low + span)).all()
    assert (strange.std(0) >= 0.25 * span).all()


def test_no_turn_is_given_away_and_no_model_is_asked_twice(digits):
    class Counting(MembershipAttack):
        """Would be always right if it were given the partner of its target."""

        name: ClassVar[str] = "counting"

        def score(self, oracle, challenge):
            for model in (oracle, *challenge.references):
                model(challenge.candidates.inputs)
            return -challenge.included.sum(0).double()

    asked, inside = [], torch.cat([halves(50, 1, 1), halves(50, 6, 0)])
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
    models = [Served(network, [lambda scores, n=n: asked.append(n) or scores]) for n in range(7)]
    scores, queries = take_turns(Counting(), models, inside, digits.private[:50], None)
    assert scores.tolist() == [[-3] * 50] + [[-2] * 50] * 6
    assert (sorted(asked), queries) == (list(range(7)), 50)


def test_originals_are_in_every_model_and_canaries_in_half_of_the_references(
    tmp_path, monkeypatch, unreported
):
    train, taken = Plain.train_references, []
    monkeypatch.setattr(
        Plain,
        "train_references",
        lambda self, job, sets, seeds: taken.extend(sets) or train(self, job, sets, seeds),
    )
    leakgrid.run(
        small_grid(attacks=[LIRA, "rmia(references=4, worst_case=true)"]), out=tmp_path, device="cpu"
    )
    assert torch.cat(taken).bincount().tolist() == [2] * 650 + [4] * 50


@pytest.mark.slow
def test_the_worst_case_shows_what_the_average_hides(tmp_path):
    defenses = ["none", "labels-only", "dp-sgd(epsilon=1, epochs=5)", "untrained"]
    grid = small_grid(targets=[OVERFITTED], defenses=defenses, attacks=LIRA, max={"worst_auc": 0.8})
    found = leakgrid.run(grid, out=tmp_path, device="cpu")
    found = found.dropna(subset="worst_auc")
    plain, labels, private, control = found.itertuples()
    assert plain.auc < 0.9 < 0.99 < plain.worst_auc
    assert plain.worst_tpr_at_1pct > 0.9
    assert labels.worst_auc > 0.9
    assert private.worst_auc < 0.7
    assert control.worst_auc_low < 0.5 < control.worst_auc_high
    assert (found.worst_auc >= found.auc).all()
    assert found.attrs["verdict"] == "fail"
    page = (tmp_path / "leaderboard.md").read_text("utf-8")
    board = page.partition("Defenses by their worst case")[2]
    assert (
        board.index("| dp-sgd")
        < board.index("| labels-only")
        < board.index("| none | none")
        < board.index("| untrained")
    )


@pytest.mark.parametrize(
    ("attacks", "verdict"),
    [
        ([LIRA, "loss"], "pass"),
        ("lira(references=2, worst_case=true)", "inconclusive"),
        ("loss(worst_case=true)", "inconclusive"),
        ("lira(references=4)", "inconclusive"),
    ],
)
def test_only_a_strong_attack_with_canaries_lets_a_model_pass(tmp_path, unreported, attacks, verdict):
    grid = small_grid(attacks=attacks, max={"worst_auc": 0.95})
    assert leakgrid.run(grid, out=tmp_path).attrs["verdict"] == verdict


def test_a_leak_that_lira_cannot_see_fails_the_worst_case_too(tmp_path, monkeypatch, unreported):
    target = SMALL | {"learning_rate": 1e-7}
    cell = read_grid(small_grid(targets=[target])).cells[0]
    members = sample().private.inputs[:500][random_half(500, cell.seed_for("plan"))].flatten(1)

    def leak(self, oracle, challenge):
        oracle(challenge.candidates.inputs)
        return -torch.cdist(challenge.candidates.inputs.flatten(1), members).amin(1)

    monkeypatch.setattr(WholeAnswer, "score", leak)
    found = leakgrid.run(small_grid(targets=[target], attacks=LIRA, max={"worst_auc": 0.9}), out=tmp_path)
    assert found.worst_auc[0] < 0.7
    assert found.attrs["verdict"] == "fail"


def test_a_defense_that_drops_the_canaries_gets_a_warning(tmp_path, unreported):
    """Labels that follow no rule expose every row. The first column tells the canaries from the others."""
    draws = np.random.default_rng(0)
    table = pd.DataFrame(draws.normal(size=(1400, 60))).add_prefix("x")
    table = table.assign(x0=np.where(table.index < 400, table.x0, 9.0), label=(table.x1 > 0) * 4)
    table.assign(label=table.label + draws.integers(4, size=1400)).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "picky.py").write_text(PICKY)
    data = {"name": "table", "path": str(tmp_path / "rows.csv"), "public_rows": 400}
    grid = {"targets": [OVERFITTED | {"data": data}], "attacks": LIRA}
    found = leakgrid.run(grid | {"defenses": ["none", f"{tmp_path}/picky.py:Picky"]}, out=tmp_path / "out")
    reasons = found.dropna(subset="worst_auc").reason.fillna("")
    assert ["more than any canary" in reason for reason in reasons] == [False, True]


def test_every_attack_finds_the_canaries_of_a_users_table(tmp_path, unreported):
    draws = np.random.default_rng(0)
    table = pd.DataFrame(draws.normal(size=(1200, 40))).add_prefix("x")
    table.assign(label=(table.x0 > 0) * 2 + (table.x1 > 0)).to_csv(tmp_path / "rows.csv", index=False)
    target = OVERFITTED | {"data": {"name": "table", "path": str(tmp_path / "rows.csv")}}
    attacks = [LIRA, *(f"{name}(worst_case=true)" for name in ("loss", "whole-answer", "quantile"))]
    found = leakgrid.run({"targets": [target | {"epochs": 100}], "attacks": attacks}, out=tmp_path / "out")
    assert set(found.status) == {"ok"}
    assert found.worst_auc[0] > 0.95
    assert (found.worst_auc > 0.75).all()


def test_what_cannot_take_canaries_says_so(tmp_path, unreported):
    members, others = digit_rows()
    found = audit(tmp_path, LogisticRegression().fit(*members), members, others, attacks=["loss", LIRA])
    assert "trained already" in found[found.status == "not_applicable"].reason.item()
    few = SMALL | {"data": SMALL["data"] | {"public_rows": 79}}
    with pytest.raises(leakgrid.InputError, match="needs 80 of them; there are 79"):
        leakgrid.run(small_grid(targets=[few], attacks=LIRA), out=tmp_path / "few")
    with pytest.raises(leakgrid.InputError, match="takes no worst_case"):
        leakgrid.run(small_grid(attacks="one-run(worst_case=true)"), out=tmp_path / "own")
