import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from leakgrid.stats import roc
from leakgrid.stats.roc import Roc, pooled_figures

FAMILIES = np.arange(16) // 2


def sides(draws, rows=60):
    halves = draws.random((8, rows)) < 0.5
    return np.stack([halves, ~halves], 1).reshape(16, rows)


def test_the_figures_are_those_of_all_guesses_together():
    draws = np.random.default_rng(0)
    members = sides(draws)
    scores = members + draws.normal(size=members.shape)
    auc, tpr = pooled_figures(scores, members, FAMILIES, 0.01)
    assert auc.value == pytest.approx(roc_auc_score(members.ravel(), scores.ravel()))
    assert tpr.value == pytest.approx((scores[members] > np.sort(scores[~members])[-5]).mean())


def test_ties_are_broken_by_lot():
    members = np.arange(400)[None] < 200
    said = members | (np.arange(400) >= 380)  # Every member, and a tenth of the others.
    assert pooled_figures(said * 1.0, members, [0], 0.01)[1].value == pytest.approx(0.1)


def test_many_models_do_not_make_up_for_few_rows():
    members = sides(np.random.default_rng(0), rows=20)
    found, unplaced = (pooled_figures(members * 1.0, members, FAMILIES, fpr)[1] for fpr in (0.1, 0.01))
    assert found == pytest.approx((1, 0.025 ** (1 / 20), 1))
    assert unplaced.low == 0


@pytest.mark.parametrize(("over_rows", "over_models"), [(2.0, 0.0), (0.0, 0.7)])
def test_intervals_hold_where_those_for_independent_guesses_do_not(monkeypatch, over_rows, over_models):
    monkeypatch.setattr(roc, "DRAWS", 100)
    draws, spread, held = np.random.default_rng(0), 1 + over_rows**2 + over_models**2, []
    true_auc, true_tpr = norm.cdf(1.5 / (1 + spread) ** 0.5), norm.cdf((1.5 - norm.isf(0.01)) / spread**0.5)
    for _ in range(60):
        members = sides(draws)
        lift = 1.5 + over_rows * draws.normal(size=60) + over_models * draws.normal(size=(16, 1))
        scores = members * lift + draws.normal(size=members.shape)
        found = *pooled_figures(scores, members, FAMILIES, 0.01), Roc(scores.ravel(), members.ravel()).auc()
        held.append(
            [i.low <= true <= i.high for i, true in zip(found, (true_auc, true_tpr, true_auc), strict=True)]
        )
    auc, tpr, independent = np.mean(held, 0)
    assert min(auc, tpr) >= 0.88 > 0.8 > independent
