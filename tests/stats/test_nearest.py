from itertools import combinations

import numpy as np
import pytest

from leakgrid.stats.likeness import nearest_is_trained


@pytest.mark.parametrize("trained", [1, 3, 5])
def test_every_way_to_split_the_rows_averages_one_half(trained):
    distances = np.array([0.1, 0.1, 0.2, 0.5, 0.5, 0.7, 0.9])
    sides = [np.isin(np.arange(7), chosen) for chosen in combinations(range(7), trained)]
    assert np.mean([nearest_is_trained(distances[s], distances[~s]) for s in sides]) == pytest.approx(0.5)


def test_it_is_the_mean_over_sides_of_equal_size():
    trained, unseen = [0.9, 0.1, 0.8, 0.25, 0.6, 0.7], [0.3, 0.4, 0.5]
    wins = [min(kept) < min(unseen) for kept in combinations(trained, len(unseen))]
    assert nearest_is_trained(trained, unseen) == pytest.approx(np.mean(wins))
