import pytest
from opacus.accountants import PRVAccountant

from leakgrid.stats.gaussian import gaussian_epsilon, sampled_gaussian_epsilon


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "history",
    [
        [(1.0, 0.01, 1000)],
        [(0.6, 0.004, 500)],
        [(4.0, 0.3, 60)],
        [(1.2, 0.001, 100_000)],
        [(2.0, 0.02, 300), (0.8, 0.02, 100)],
    ],
)
def test_it_agrees_with_the_prv_accountant(history):
    accountant = PRVAccountant()
    accountant.history = history
    multipliers = [noise for noise, _, steps in history for _ in range(steps)]
    # The accountant adds its own margin of error, 0.01.
    expected = accountant.get_epsilon(1e-5) - 0.01
    assert sampled_gaussian_epsilon(multipliers, history[0][1], 1e-5) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("noise", "steps", "delta"), [(0.05, 1, 1e-5), (30, 400, 1e-9), (500, 50, 1e-5)])
def test_without_sampling_it_is_one_gaussian_mechanism(noise, steps, delta):
    expected = gaussian_epsilon(steps**0.5 / noise, delta)
    assert sampled_gaussian_epsilon([noise] * steps, 1, delta) == pytest.approx(expected, rel=0.01)


def test_no_noise_gives_a_large_finite_epsilon():
    assert 1000 < sampled_gaussian_epsilon([0] * 100, 0.01, 1e-5) < 1e6


def test_each_step_may_have_a_rate_of_its_own():
    # Steps that draw nothing cost nothing, and a hundred full ones at this noise are 1-Gaussian private.
    assert sampled_gaussian_epsilon([10.0] * 150, [1] * 100 + [0] * 50, 1e-5) == pytest.approx(
        4.377, rel=0.01
    )
    uneven = sampled_gaussian_epsilon([1.0] * 100, [0.002, 0.098] * 50, 1e-5)
    assert uneven > 1.2 * sampled_gaussian_epsilon([1.0] * 100, 0.05, 1e-5)
