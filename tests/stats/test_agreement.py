import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from leakgrid.stats.intervals import kappa_interval


def raters(rows, shares, copied, draws):
    first, other = draws.choice(len(shares), (2, rows), p=shares)
    return first, np.where(draws.random(rows) < copied, first, other)


def test_kappa_is_scikit_learns():
    labels = raters(300, [0.6, 0.3, 0.1], 0.5, np.random.default_rng(0))
    assert kappa_interval(*labels).value == pytest.approx(cohen_kappa_score(*labels))


@pytest.mark.parametrize(("shares", "kappa"), [([0.1] * 10, 0.97), ([0.95, 0.05], 0.6), ([0.5, 0.5], 0.0)])
def test_the_interval_covers(shares, kappa):
    draws = np.random.default_rng(0)
    found = [kappa_interval(*raters(200, shares, kappa, draws)) for _ in range(300)]
    assert np.mean([low <= kappa <= high for _, low, high in found]) >= 0.93


def test_constant_answers_earn_nothing():
    assert kappa_interval([3] * 50, [3] * 50) == (0, -1, 1)
    assert kappa_interval([0] * 50, [0] * 49 + [1]).value == pytest.approx(0)
