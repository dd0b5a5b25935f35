import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

from leakgrid.attacks.membership.quantile import Quantile
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.games.membership.scoring import play
from leakgrid.stats.roc import Roc
from leakgrid.targets.trained.classifiers import Mlp1
from leakgrid.training.ridge import left_out_fit
from leakgrid.utils.seeds import seeded
from tests.audited import audit, encoded, fitted
from tests.trained import network, sample


def test_it_holds_its_false_positive_rate_where_nothing_leaks():
    model, flagged, found = Served(network(Mlp1)), [], []
    for seed in range(4):
        with seeded(seed):
            rows = sample().evaluation[torch.randperm(len(sample().evaluation))[:1000]]
            members, features = torch.arange(1000) < 500, rows.inputs.flatten(1)[:, ::4]
            scores = play(
                Quantile(), model, Rows(rows.inputs, rows.labels), members, features=features
            ).scores
        flagged.append((scores > 0.99).double().mean())
        found.append(Roc(scores, members).tpr_at(0.01).value)
    assert 0.003 < np.mean(flagged) < 0.016
    assert np.mean(found) < 0.02


def test_it_beats_loss_on_a_forest_that_cannot_be_trained_again(tmp_path, unreported, adult):
    members, others = adult[:2000], adult[2000:4000]
    model = fitted(encoded(RandomForestClassifier(30, random_state=0)), members, "income")
    found = audit(
        tmp_path, lambda rows: model.predict_proba(rows), members, others, label="income", max={"auc": 0.9}
    )
    assert found.auc_low["quantile"] > found.auc_high["loss"]
    assert found.attrs["verdict"] == "inconclusive"


def test_a_row_teaches_nothing_about_itself(monkeypatch):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    monkeypatch.setattr("leakgrid.training.ridge.PENALTIES", torch.tensor([3.0]))
    inputs, wanted = torch.randn(2, 30, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = cross_val_predict(Ridge(3.0), inputs.numpy(), wanted.numpy(), cv=LeaveOneOut())
    assert left_out_fit(inputs, wanted)[0].numpy() == pytest.approx(expected)
