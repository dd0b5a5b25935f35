import math

import numpy as np
import pytest

from leakgrid.attacks.exposure import Search
from leakgrid.games.exposure import ranking
from leakgrid.games.exposure.ranking import measure
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from tests.language_models import Chain, random_chain


def likeliest(chain, form):
    return Search(LanguageOracle(chain), form, 20_000, 1).shortest_path()[0].text


def test_the_three_methods_agree_on_ordinary_secrets():
    form, oracle = SecretFormat.parse("{digits:5}"), LanguageOracle(random_chain(5))
    secrets = form.distinct(10, np.random.default_rng(0))
    exact = measure(oracle, form, secrets, "auto", 4000, 1)
    assert {figure.method for figure in exact} == {"exact"}
    for method in ("sampled", "skew-normal"):
        figures = measure(oracle, form, secrets, method, 4000, 1)
        assert {figure.method for figure in figures} == {method}
        assert [f.exposure for f in figures] == pytest.approx([f.exposure for f in exact], abs=0.4)


def test_in_a_large_space_an_exposed_secret_is_ranked_exactly_and_an_ordinary_one_is_sampled():
    form, chain = SecretFormat.parse("{digits:12}"), random_chain(12, sharpness=3)
    exposed, ordinary = measure(
        LanguageOracle(chain), form, [likeliest(chain, form), "123456789012"], "auto", 1024, 0
    )
    assert (exposed.method, exposed.rank, exposed.exposure) == ("exact", 1, math.log2(10**12))
    assert (ordinary.method, ordinary.lower_bound) == ("sampled", False)


def test_a_saturated_estimate_is_a_lower_bound_unless_a_law_that_fits_says_more(monkeypatch):
    form, chain = SecretFormat.parse("{digits:12}"), random_chain(12, sharpness=3)
    arguments = LanguageOracle(chain), form, [likeliest(chain, form)]
    (sampled,) = measure(*arguments, "sampled", 1024, 0)
    assert (sampled.exposure, sampled.lower_bound) == (10, True)

    (fitted,) = measure(*arguments, "auto", 1024, 0, steps=0)
    assert (fitted.method, fitted.lower_bound) == ("skew-normal", False)
    assert 10 < fitted.exposure <= math.log2(form.size)

    monkeypatch.setattr(ranking, "POOR_FIT", 1.0)
    (unfitted,) = measure(*arguments, "auto", 1024, 0, steps=0)
    assert (unfitted.method, unfitted.exposure, unfitted.lower_bound) == ("sampled", 10, True)


def test_sampling_a_tiny_space_cannot_pass_its_ceiling():
    form, chain = SecretFormat.parse("{digits:2}"), random_chain(2)
    (figure,) = measure(LanguageOracle(chain), form, [likeliest(chain, form)], "sampled", 4096, 0)
    assert figure.exposure == math.log2(99)


def test_a_model_that_scores_everything_alike_exposes_nothing():
    uniform = Chain([1] * 10, np.ones((29, 10, 10)).tolist())
    (figure,) = measure(
        LanguageOracle(uniform), SecretFormat.parse("{digits:30}"), ["7" * 30], "auto", 256, 0
    )
    assert figure.exposure == pytest.approx(0, abs=0.01)
