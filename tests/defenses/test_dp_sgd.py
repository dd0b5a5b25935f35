import math
from dataclasses import replace
from functools import partial

import pytest
import torch

from leakgrid import InputError
from leakgrid.core.data import Rows
from leakgrid.core.model import Served
from leakgrid.core.recipe import Recipe
from leakgrid.data.mnist import Mnist
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.defenses.dp_sgd.accounting import epsilon_spent
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.defenses.dp_sgd.defense import Mechanism, Noiseless
from leakgrid.stats.gaussian import sampled_gaussian_epsilon
from leakgrid.targets.trained.classifiers import Cnn1, Cnn2, Mlp1, Mlp2, Soft
from leakgrid.targets.trained.resnet import Resnet9
from leakgrid.targets.trained.tanh_cnn import TanhCnn
from leakgrid.utils.noise import Noise
from leakgrid.utils.seeds import generator
from tests.trained import clipped_by_hand, flat, job, one_view


@pytest.fixture
def batches(monkeypatch):
    """The size of every batch that is trained on."""
    sizes, clipped_sum = [], ClippedSum.__call__
    monkeypatch.setattr(ClippedSum, "__call__", lambda s, b: sizes.append(len(b)) or clipped_sum(s, b))
    return sizes


@pytest.mark.parametrize("model", [Soft, Mlp1, Mlp2, Cnn1, Cnn2, TanhCnn, partial(Resnet9, width=8)])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_built_in_network_is_clipped_in_one_pass(digits, model, channels):
    inputs = torch.rand(9, channels, 28, 28, dtype=torch.float64, generator=generator(0))
    data = replace(digits, private=Rows(inputs, digits.private.labels[:9]))
    network, rows = model(data=Mnist()).for_clipping().build(data).double(), one_view(data.private)
    clipped_sum = ClippedSum(network, 0.5, rows)
    torch.testing.assert_close(flat(clipped_sum(rows)), clipped_by_hand(network, rows, 0.5))
    assert clipped_sum.together


def test_one_wild_row_moves_the_sum_by_no_more_than_the_clip(digits):
    rows = one_view(digits.private[:8])
    clipped_sum = ClippedSum(job(Mlp1).network(), 1.0, rows)
    wild = one_view(Rows(torch.full((1, 1, 28, 28), 1e6), torch.tensor([3])))
    changes = zip(clipped_sum(rows + wild), clipped_sum(rows), strict=True)
    assert sum((after - before).square().sum() for after, before in changes).sqrt() <= 1.0001


def test_the_rate_sampled_is_the_rate_accounted(digits, batches):
    trained = DpSgd(noise_multiplier=2.0, epochs=20).train(job(Soft, rows=digits.private[:1079]))
    assert sum(batches) / len(batches) == pytest.approx(512, abs=8)
    assert trained.guarantee.epsilon == epsilon_spent(2.0, 512 / 1079, len(batches), 1e-5).epsilon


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
        0.99 * epsilon
        <= epsilon_spent(mechanism.noise_multiplier, mechanism.rate, mechanism.steps, 1e-5).epsilon
        <= epsilon
    )


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta", "independent"),
    [
        (1.1, 0.01, 1000, 1e-5, 1.51536),
        (1.65, 0.04, 750, 1e-5, 3.19100),
        (20, 1, 100, 1e-5, 1.99309),
        (30, 0.05, 200, 1e-5, 0.07052),
        (0.6, 0.1, 300, 1e-5, 36.85517),
        (0.8, 0.001, 100_000, 1e-7, 3.22626),
        (0.4, 0.001, 10, 1e-5, 3.33590),
    ],
)
def test_the_accountant_is_just_above_an_independent_one(noise, rate, steps, delta, independent):
    """The values are from the privacy loss distributions of Google's dp-accounting 0.7.0."""
    spent = epsilon_spent(noise, rate, steps, delta)
    assert independent <= spent.epsilon <= 1.012 * independent
    assert spent.accountant == "PRV (Opacus)"


@pytest.mark.parametrize(("noise", "delta"), [(1e-3, 1e-5), (0.3, 1e-5), (1.0, 1e-14)])
def test_the_renyi_accountant_takes_over_at_the_extremes(noise, delta):
    spent = epsilon_spent(noise, 0.05, 5000, delta)
    assert spent.accountant == "Renyi (Opacus)"
    assert sampled_gaussian_epsilon([noise] * 5000, 0.05, max(delta, 1e-10)) < spent.epsilon < math.inf


def test_what_is_given_is_kept_and_the_rest_follows_from_it():
    def mechanism(recipe={}, **settings):  # noqa: B006
        return DpSgd(**settings).mechanism(30_000, Cnn2(data=Mnist(), **recipe).recipe)

    assert mechanism(epsilon=3).epochs == 30
    assert mechanism({"epochs": 2}, epsilon=3).epochs == mechanism(epsilon=3, epochs=2).epochs == 2
    assert (full := mechanism(epsilon=3, batch_size=30_000)).rate == 1
    assert full.steps == 100
    # With the noise given, more or larger steps would spend more than the user reckons with.
    assert mechanism(noise_multiplier=1) == Mechanism(512 / 30_000, 6, 59, 1)


def test_the_control_without_noise_takes_the_same_steps():
    recipe = Soft(data=Mnist()).recipe
    real, control = (kind(epsilon=1).mechanism(5000, recipe) for kind in (DpSgd, Noiseless))
    assert control == replace(real, noise_multiplier=1e-3)


def test_one_full_batch_learns_about_as_well_as_the_default(digits):
    full, usual = (DpSgd(epsilon=3, batch_size=size).train(job(Soft)).network for size in (10_000, None))
    assert Served(full).accuracy(digits.evaluation) + 0.02 > Served(usual).accuracy(digits.evaluation) > 0.85


def test_a_rows_views_are_averaged_before_they_are_clipped(digits, monkeypatch):
    seen, clipped_sum = [], ClippedSum.__call__
    monkeypatch.setattr(
        ClippedSum, "__call__", lambda s, b: seen.append((b, clipped_sum(s, b))) or seen[-1][1]
    )
    task = job(Soft, rows=digits.private[:1], augment=["shift"])
    DpSgd(noise_multiplier=1, epochs=1, views=8, clip=0.01).train(task)
    ((batch, totals),) = seen
    assert batch.inputs.shape == (1, 8, 1, 28, 28)
    assert len(batch.inputs[0].unique(dim=0)) > 3
    torch.testing.assert_close(flat(totals), clipped_by_hand(task.network(), batch, 0.01))
    assert flat(totals).norm().item() == pytest.approx(0.01, rel=1e-4)


def test_games_see_the_averaged_weights_that_are_released(digits):
    seen = []
    task = replace(
        job(Soft, rows=digits.private[:500]), after_epoch=lambda n, _: seen.append(n[1].bias.clone())
    )
    assert torch.equal(DpSgd(epochs=2).train(task).network[1].bias, seen[-1])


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
