import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from leakgrid.stats.intervals import mean_interval, rate_interval
from leakgrid.stats.roc import Roc, auc_difference


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), max_size=300), st.sampled_from([0.01, 0.1, 0.5]))
def test_agrees_with_scikit_learn_through_ties(rows, rate):
    scores, members = zip(*rows, (3, True), (5, False), strict=True)
    roc, (fpr, tpr, _) = Roc(scores, members), roc_curve(members, scores, drop_intermediate=False)
    assert roc.auc().value == pytest.approx(roc_auc_score(members, scores))
    assert roc.tpr_at(rate).value == pytest.approx(tpr[fpr <= rate].max())


@pytest.mark.parametrize("members", [np.arange(200) < 100, np.arange(200) % 2 == 0])
def test_tied_scores_are_chance_in_any_order(members):
    roc = Roc(np.ones(200), members)
    assert (roc.auc().value, roc.tpr_at(0.01).value) == (0.5, 0)


def test_members_are_the_positive_class():
    assert Roc(np.arange(200) < 10, np.arange(200) < 100).tpr_at(0).value == 0.1


@pytest.mark.parametrize("rows", [10, 400])
def test_intervals_cover_the_truth(rows):
    random, members = np.random.default_rng(0), np.arange(2 * rows) < rows
    curves = [Roc(random.normal(size=2 * rows) + members, members) for _ in range(200)]
    auc, tpr = stats.norm.cdf(2**-0.5), stats.norm.sf(stats.norm.isf(0.01) - 1)
    assert np.mean([(found := roc.auc()).low <= auc <= found.high for roc in curves]) >= 0.93
    assert np.mean([(found := roc.tpr_at(0.01)).low <= tpr <= found.high for roc in curves]) >= 0.93


def test_nan_is_refused():
    with pytest.raises(ValueError, match="row 1"):
        Roc([0, np.nan], [True, False])


def test_plain_intervals_agree_with_scipy():
    values = [0.61, 0.7, 0.66]
    assert mean_interval(values)[1:] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    assert rate_interval(7, 50)[1:] == pytest.approx(tuple(stats.binomtest(7, 50).proportion_ci()))


def test_a_paired_difference_is_scikit_learns_and_has_the_bootstraps_width():
    draws, members = np.random.default_rng(0), np.arange(600) < 250
    shared = draws.normal(size=600)
    first, second = ((shared + draws.normal(size=600) / 2 + gap * members).round(1) for gap in (0.8, 0.6))

    def difference(rows):
        return roc_auc_score(members[rows], first[rows]) - roc_auc_score(members[rows], second[rows])

    found = auc_difference(first, second, members)
    assert found.value == pytest.approx(difference(slice(None)))
    spread = np.std([difference(draws.integers(600, size=600)) for _ in range(200)])
    assert found.high - found.low == pytest.approx(2 * 1.96 * spread, rel=0.15)
