import math
from dataclasses import replace

import pytest
import torch
from opacus.accountants import PRVAccountant

from leakgrid import InputError
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.core.recipe import Recipe
from leakgrid.data.mnist import Mnist
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.defenses.dp_sgd.accounting import epsilon_spent
from leakgrid.defenses.dp_sgd.clipping import GhostClipping, RowByRow
from leakgrid.targets.trained.classifiers import Cnn1, Cnn2, Mlp1, Mlp2, Soft
from leakgrid.utils.noise import Noise
from tests.trained import job


@pytest.fixture
def batches(monkeypatch):
    """The size of every batch that is trained on."""
    sizes, clipped_sum = [], GhostClipping.__call__
    monkeypatch.setattr(GhostClipping, "__call__", lambda s, b: sizes.append(len(b)) or clipped_sum(s, b))
    return sizes


@pytest.mark.parametrize("model", [Soft, Mlp1, Mlp2, Cnn1, Cnn2])
def test_ghost_clipping_equals_clipping_row_by_row(digits, model):
    fast, slow = (kind(job(model).network(), 0.5)(digits.private[:9]) for kind in (GhostClipping, RowByRow))
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-3)


def test_one_wild_row_moves_the_sum_by_no_more_than_the_clip(digits):
    rows, clipped_sum = digits.private[:8], GhostClipping(job(Mlp1).network(), 1.0)
    wild = Rows(torch.full((1, 1, 28, 28), 1e6), torch.tensor([3]))
    changes = zip(clipped_sum(rows + wild), clipped_sum(rows), strict=True)
    assert sum((after - before).square().sum() for after, before in changes).sqrt() <= 1.0001


def test_the_rate_sampled_is_the_rate_accounted(digits, batches):
    trained = DpSgd(noise_multiplier=2.0, epochs=20).train(job(Soft, rows=digits.private[:1079]))
    assert sum(batches) / len(batches) == pytest.approx(512, abs=8)
    assert trained.guarantee.epsilon == epsilon_spent(2.0, 512 / 1079, len(batches), 1e-5)


def test_empty_batches_are_noised_and_counted(digits, batches, monkeypatch):
    draws, gaussian = [], Noise.gaussian
    monkeypatch.setattr(Noise, "gaussian", lambda s, *shape: draws.append(shape) or gaussian(s, *shape))
    DpSgd(noise_multiplier=1.0, batch_size=1, epochs=3).train(job(Soft, rows=digits.private[:20]))
    assert 0 in batches
    assert len(batches) == draws.count((10, 784)) == 60


def test_the_noise_added_is_the_noise_accounted(digits):
    task = replace(job(Mlp1, rows=digits.private[:100]), recipe=Recipe(1, 100, 1.0, "sgd"))
    after = DpSgd(noise_multiplier=7.0, clip=2.0, learning_rate=1.0).train(task).network[1].weight
    assert (after - task.network()[1].weight).std().item() == pytest.approx(7.0 * 2.0 / 100, rel=0.02)


@pytest.mark.parametrize("epsilon", [0.1, 8, 100, 1000])
def test_the_epsilon_spent_is_just_under_the_target(epsilon):
    mechanism = DpSgd(epsilon=epsilon).mechanism(10_000, Recipe(10, 128, 1e-3))
    assert (
        0.95 * epsilon
        <= epsilon_spent(mechanism.noise_multiplier, mechanism.rate, mechanism.steps, 1e-5)
        <= epsilon
    )


@pytest.mark.filterwarnings("ignore")
def test_the_accountant_is_an_upper_bound_on_a_tighter_one():
    tight = PRVAccountant()
    tight.history = [(1.1, 0.01, 1000)]
    assert 1 <= epsilon_spent(1.1, 0.01, 1000, 1e-5) / tight.get_epsilon(1e-5) < 1.2


def test_an_epsilon_that_cannot_be_certified_is_refused():
    with pytest.raises(InputError, match="accountant"):
        DpSgd(epsilon=1e-4).mechanism(10_000, Recipe(10, 128, 1e-3))


def test_only_unpredictable_noise_differs_between_runs(digits):
    def weights(noise):
        return DpSgd(noise=noise, epochs=1).train(job(Soft, rows=digits.private[:100])).network[1].weight

    assert torch.equal(weights("seeded"), weights("seeded"))
    assert not torch.equal(weights("unpredictable"), weights("unpredictable"))


def test_mlp1_reaches_the_papers_accuracy(data_dir):
    data = Mnist().load(data_dir)
    trained = DpSgd(epsilon=2.9).train(job(Mlp1, data))
    assert math.isclose(trained.guarantee.epsilon, 2.9, rel_tol=0.01)
    assert Mlp1(data=Mnist()).utility(Served(trained.network), data)["accuracy"] >= 0.89
