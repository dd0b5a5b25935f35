import pytest

from leakgrid.attacks.exposure import Exposure, Search
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.secret_format import SecretFormat
from leakgrid.targets.trained.language_models import CharCnn, CharGru, CharLstm
from tests.language_models import brute_force, random_chain, reference_chains, small


def texts(guesses):
    return [guess.text for guess in guesses]


@pytest.mark.parametrize("model", [CharLstm, CharGru, CharCnn])
def test_with_queries_to_spare_both_searches_equal_brute_force(model):
    network = small(model)[2].double()
    attack = Exposure(format="PIN {digits}-{hex}.", guesses=20)
    costs = brute_force(network, attack.form)
    for guesses in attack.run(LanguageOracle(network, 2000)).values():
        assert texts(guesses) == sorted(costs, key=costs.get)[:20]


def test_shortest_path_finds_the_reference_top_ten():
    for chain, canaries, expected in reference_chains():
        form = SecretFormat.parse("{digits}" * len(canaries[0]))
        assert texts(Search(LanguageOracle(chain), form, 2000, 10).shortest_path()) == expected["top10"]


def test_shortest_path_stops_once_its_guesses_are_proved():
    oracle = LanguageOracle(random_chain(9, sharpness=4))
    guesses = Search(oracle, SecretFormat.parse("{digits:9}"), 100_000, 3).shortest_path()
    assert len(guesses) == 3
    assert max(guess.queries for guess in guesses) <= oracle.used < 1000


@pytest.mark.parametrize("budget", [22, 100, 101, 5000])
def test_the_model_sees_no_more_than_the_budget_and_the_beam_always_guesses(budget):
    chain = random_chain(9, sharpness=0.1)
    seen, step = [], chain.step
    chain.step = lambda state, tokens: seen.append(len(tokens)) or step(state, tokens)
    oracle = LanguageOracle(chain, budget)
    searches = Exposure(format="{digits:9}").run(oracle)
    assert sum(seen) == oracle.used <= budget
    assert searches["beam"]
