import numpy as np
import pytest

from leakgrid.games.inversion.game import class_means
from leakgrid.stats.likeness import class_likeness


def test_it_is_pearsons_correlation_without_the_common_part(digits):
    means = class_means(digits).flatten(1).double().numpy()
    drawn = means + np.random.default_rng(0).normal(size=means.shape)
    pairs = zip(drawn - drawn.mean(0), means - means.mean(0), strict=True)
    assert class_likeness(drawn, means) == pytest.approx([np.corrcoef(*pair)[0, 1] for pair in pairs])
    assert class_likeness(0.3 * means + 5, means) == pytest.approx(np.ones(10))


def test_one_picture_for_every_class_scores_nothing(digits):
    means = class_means(digits)
    assert not class_likeness(means.mean(0).expand_as(means), means).any()
    assert not class_likeness(np.arange(10.0)[:, None].repeat(784, 1), means).any()
