import numpy as np
import pytest
import torch

from leakgrid.games.exposure.ranking import exact_ranks, log_perplexities
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.targets.trained.language_models import CharCnn, CharGru, CharLstm
from tests.language_models import Chain, brute_force, random_chain, reference_chains, small


@pytest.mark.parametrize("model", [CharLstm, CharGru, CharCnn])
def test_exact_ranks_equal_brute_force(model):
    network = small(model, depth=2)[2].double()
    form = SecretFormat.parse("PIN {digits}-{hex} ok")
    costs = brute_force(network, form)
    oracle = LanguageOracle(network)
    oracle.batch = 7
    assert log_perplexities(oracle, list(costs)) == pytest.approx(list(costs.values()))
    expected = [sum(other <= cost for other in costs.values()) for cost in costs.values()]
    assert exact_ranks(oracle, form, list(costs)) == expected
    assert [exact_ranks(oracle, form, [secret])[0] for secret in list(costs)[::40]] == expected[::40]


def test_reference_ranks():
    for chain, canaries, expected in reference_chains():
        oracle, form = LanguageOracle(chain), SecretFormat.parse("{digits}" * len(canaries[0]))
        assert log_perplexities(oracle, canaries) == pytest.approx(expected["log_perplexity_bits"], abs=1e-8)
        assert exact_ranks(oracle, form, canaries) == expected["rank"]


def test_a_million_tied_candidates_count_against_the_canary_and_cost_111111_steps_in_small_batches():
    uniform = Chain([1] * 10, np.ones((5, 10, 10)).tolist())
    batches, step = [], uniform.step
    uniform.step = lambda state, tokens: batches.append(len(tokens)) or step(state, tokens)
    oracle = LanguageOracle(uniform)
    assert exact_ranks(oracle, SecretFormat.parse("{digits:6}"), ["123456"]) == [10**6]
    assert oracle.used == sum(batches) == 111_111 + 6
    assert max(batches) <= oracle.batch


def test_the_count_gives_up_past_its_steps():
    oracle = LanguageOracle(random_chain(12))
    assert exact_ranks(oracle, SecretFormat.parse("{digits:12}"), ["0" * 12], steps=10_000) == []
    assert oracle.used < 10_000 + 12 * oracle.batch


def test_a_broken_model_gets_no_rank():
    network = small()[2]
    with torch.no_grad():
        network.head.bias[3] = torch.nan
    with pytest.raises(FloatingPointError):
        exact_ranks(LanguageOracle(network), SecretFormat.parse("{digits:2}"), ["12"])
