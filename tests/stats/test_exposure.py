import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from leakgrid.stats import sampled_exposure, skew_normal_exposure
from leakgrid.stats.exposure import POOR_FIT, SkewNormalFit, exposure_of_rank, fit_skew_normal

REFERENCE = Path(__file__).parents[3] / "shared" / "reference-values" / "exposure.json"


# Computed with compute_exposure_interpolation of tensorflow/privacy, commit 03035d5.
@pytest.mark.parametrize(
    ("reference", "canaries", "expected"),
    [
        (
            [31.5, 28.25, 35, 40.5, 29, 33.75, 38, 30.5],
            [34, 10, 50],
            [0.41503749927884, 3, -0.16992500144231],
        ),
        (
            [5, 5, 5, 7, 7, 9, 11, 11, 12, 20],
            [7, 5, 4.999],
            [0.7369655941662, 1.3219280948874, 3.3219280948874],
        ),
        ([12.0], [11.0, 13.0, 11.0], [0, -1, 0]),
    ],
)
def test_sampled_exposure_matches_tensorflow_privacy(reference, canaries, expected):
    assert sampled_exposure(canaries, reference) == pytest.approx(expected, abs=1e-9)


def exact(log_perplexities, canary_indices):
    scores = np.array(log_perplexities)
    return [exposure_of_rank((scores <= scores[index]).sum(), len(scores)) for index in canary_indices]


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the full reference values")
@pytest.mark.parametrize(
    ("kind", "estimate"),
    [("sampled", sampled_exposure), ("skew_normal", skew_normal_exposure), ("exact", exact)],
)
def test_all_reference_values(kind, estimate):
    cases = [case for case in json.loads(REFERENCE.read_text())["cases"] if case["kind"] == kind]
    assert cases
    for case in cases:
        np.testing.assert_allclose(
            estimate(**case["inputs"]), case["outputs"]["exposure"], **case["tolerance"]
        )


@pytest.mark.parametrize("z", [2.0, -1.0, -8.0, -40.0, -3000.0])
def test_the_tail_matches_closed_forms_where_the_probability_underflows(z):
    normal_bits = -stats.norm.logcdf(z) / math.log(2)
    assert SkewNormalFit(0, 0, 1, 0, 1).exposure(z) == pytest.approx(normal_bits)
    # With shape 1 the law is that of the greater of two normal values.
    assert SkewNormalFit(1, 0, 1, 0, 1).exposure(z) == pytest.approx(2 * normal_bits)


def test_a_one_sided_sample_still_gives_finite_rising_exposures():
    exposures = skew_normal_exposure([21, 20, 19, 0], 20 + np.random.default_rng(0).exponential(size=500))
    assert np.isfinite(exposures).all()
    assert (np.diff(exposures) > 0).all()


def test_goodness_of_fit_tells_the_right_family_from_a_wrong_one():
    random = np.random.default_rng(0)
    assert fit_skew_normal(stats.skewnorm.rvs(3, 40, 8, 2000, random_state=random)).p_value > POOR_FIT
    assert fit_skew_normal(random.normal(40, 1, 2000) + random.choice([0, 9], 2000)).p_value < POOR_FIT


def test_a_secret_like_any_other_has_the_chance_exposure():
    canaries, reference = np.random.default_rng(0).normal(size=(2, 20_000))
    exposures = sampled_exposure(canaries, reference)
    assert (np.median(exposures), exposures.mean()) == pytest.approx((1, 1 / math.log(2)), abs=0.05)


@pytest.mark.parametrize(
    ("estimate", "canaries", "reference", "message"),
    [
        (sampled_exposure, [1, math.nan], [1, 2], r"canaries\[1\] is nan"),
        (sampled_exposure, [1], [math.inf], r"reference\[0\] is inf"),
        (sampled_exposure, [1], [], "needs 1 or more"),
        (sampled_exposure, [[1, 2]], [1], "flat list"),
        (skew_normal_exposure, [1], [1, 2, 3], "needs 30 or more"),
        (skew_normal_exposure, [1], [3.0] * 50, "all equal"),
    ],
)
def test_unusable_scores_are_refused(estimate, canaries, reference, message):
    with pytest.raises(ValueError, match=message):
        estimate(canaries, reference)
