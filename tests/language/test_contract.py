"""Every kind of language model keeps the one contract, and the oracle counts what it is asked."""

from contextlib import closing
from pathlib import Path

import pytest
import torch

from leakgrid.data.text import Opticks
from leakgrid.games.exposure.ranking import log_perplexities
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.texts import RenderedText, Text
from leakgrid.models.language.local import open_local
from leakgrid.models.language.server import Server
from leakgrid.models.options import Options
from leakgrid.targets.trained.language_models import HuggingFace
from leakgrid.utils.errors import BudgetExceeded, InputError
from leakgrid.utils.meter import Meter
from tests.language.test_servers import vllm  # noqa: F401
from tests.language_models import small

PROMPT = RenderedText.whole("the Rays of")


@pytest.fixture(params=["characters", "fine-tuned", "checkpoint", "server"])
def model(request, tiny, vllm):  # noqa: F811
    local = open_local(tiny.leaky, Options(), torch.device("cpu"))[0]
    if request.param == "characters":
        yield small()[2]
    elif request.param == "fine-tuned":
        target = HuggingFace(checkpoint=tiny.leaky, data=Opticks(characters=2000))
        yield target.build(target.prepare(target.data.load(Path()))).eval()
    elif request.param == "checkpoint":
        yield local
    else:
        url = vllm(tiny.leaky).url
        local.window -= 1
        with closing(Server(url, Options(), local, Meter(100), False)) as server:
            yield server


def test_what_it_generates_is_its_first_choice(model):
    (written,) = model.generate([(PROMPT, 1)])
    scores = model.score([model.render(Text(written, PROMPT.text))]).only_scored()
    assert scores.top.tolist() == [True]


def test_a_search_costs_what_the_whole_text_costs(model):
    oracle, endings = LanguageOracle(model, prompt=PROMPT), ["Light", "the Sun 42"]
    whole = oracle.score(Text(f" {ending}", PROMPT.text) for ending in endings).bits
    if "whole distributions" in model.lacks:
        with pytest.raises(InputError, match="only a few"):
            log_perplexities(oracle, endings)
    else:
        assert log_perplexities(oracle, endings) == pytest.approx(whole, abs=1e-3)


def test_the_oracle_keeps_to_its_budget(model):
    oracle = LanguageOracle(model, budget=2)
    with pytest.raises(RuntimeError, match="never queried"):
        oracle.verify()
    oracle.score([Text("the Light")])
    oracle.generate([(PROMPT, 2)])
    with pytest.raises(BudgetExceeded):
        oracle.score([Text("the Light")])
