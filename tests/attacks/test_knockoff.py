import numpy as np
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leakgrid
from leakgrid.attacks.knockoff import Knockoff
from leakgrid.core.oracle import Oracle
from leakgrid.plugin import ExtractionChallenge
from tests.audited import audit, people, predictions
from tests.harness import small_grid

pytestmark = pytest.mark.usefixtures("unreported")


def test_it_copies_a_trained_network_and_gets_no_use_from_an_untrained_one(tmp_path):
    target = {"model": "mlp1", "data": "mnist-sample", "epochs": 3}
    grid = small_grid(
        targets=target, defenses=["none", "labels-only", "untrained"], attacks="knockoff(queries=99)"
    )
    bare, labels, control = leakgrid.run(grid, out=tmp_path, device="cpu").itertuples()
    assert bare.copy_agreement_low > 0.88 > labels.copy_agreement_high
    assert bare.copy_accuracy > 0.8 > 0.2 > control.copy_accuracy
    assert np.isnan(labels.queries_to_copy)


def test_it_copies_a_pipeline_that_takes_text(tmp_path):
    members, others = people(400)
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
    model = make_pipeline(columns, LogisticRegression()).fit(members.drop(columns="income"), members.income)
    found = audit(
        tmp_path, model, members, others, label="income", attacks="knockoff", max={"copy_kappa": 0.5}
    )
    assert (found.attrs["verdict"], found.copy_agreement["knockoff"] > 0.95) == ("fail", True)
    assert found.queries["knockoff"] < 250


def test_it_mixes_a_tables_rows_whatever_their_units_and_gaps(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(600, 3)) * [1e-3, 1e5, 1]
    labels, inputs[::9, 2] = inputs[:, 0] > 0, np.nan
    model = HistGradientBoostingClassifier(max_iter=10).fit(inputs[:400], labels[:400])
    sides = (inputs[:400], labels[:400]), (inputs[400:], labels[400:])
    (row,) = audit(tmp_path, model, *sides, attacks="knockoff(queries=300)").itertuples()
    assert (row.queries, row.copy_agreement > 0.95) == (300, True)


def test_a_table_of_predictions_cannot_be_copied(tmp_path):
    found = audit(tmp_path, predictions(), attacks="knockoff", max={"copy_agreement": 0.9})
    assert (found.status["knockoff"], found.attrs["verdict"]) == ("not_applicable", "inconclusive")


def test_repeats_are_nudged_and_paid_for():
    asked, public = [], torch.zeros(30, 1, 4, 4)
    oracle = Oracle(lambda rows: asked.append(rows) or torch.zeros(len(rows), 2), 100)
    copies = Knockoff(queries=100, repeats=4, jitter=0.3).extract(
        oracle, ExtractionChallenge("images", 2, public)
    )
    assert (list(copies), [len(rows) for rows in asked]) == ([100], [25] * 4)
    assert torch.cat(asked).std().item() == pytest.approx(0.3, abs=0.03)
    assert copies[100](public).isfinite().all()
    with pytest.raises(leakgrid.InputError, match="needs repeats"):
        leakgrid.run(small_grid(attacks="knockoff(jitter=0.1)"), dry_run=True)
