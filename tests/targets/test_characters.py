import math

import pytest
import torch

from leakgrid.core.data import IGNORED
from leakgrid.core.model import Served
from leakgrid.targets.trained.language_models import CharCnn, CharGru, CharLstm
from leakgrid.training.loop import fit
from tests.language_models import small

every_model = pytest.mark.parametrize("model", [CharLstm, CharGru, CharCnn])


@every_model
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@torch.no_grad()
def test_stepping_equals_reading_whole_records_so_nothing_sees_ahead(model, device):
    _, data, network = small(model, depth=3)
    network, tokens = network.double().to(device), data.private.inputs[:4].to(device)
    state, steps = network.blank_state(4), []
    for column in tokens.T:
        state, logits = network.step(state, column)
        steps.append(logits)
    torch.testing.assert_close(torch.stack(steps, dim=1), network(tokens))


@every_model
def test_training_beats_guessing_the_commonest_character(model):
    target, data, network = small(model, characters=30_000, width=32, epochs=4, batch_size=8)
    fit(network, data.private, target.recipe, seed=0)
    utility = target.utility(Served(network), data)
    assert utility["accuracy"] > utility["commonest_accuracy"] + 0.1
    assert utility["bits_per_character"] < 3.8


def test_utility_of_a_model_that_barely_prefers_a_space():
    target, data, network = small(characters=5100)
    with torch.no_grad():
        network.head.weight.zero_()
        network.head.bias.zero_()[data.classes.index(" ")] = 1e-5
    assert (data.evaluation.labels == IGNORED).any()
    utility = target.utility(Served(network), data)
    assert utility["bits_per_character"] == pytest.approx(math.log2(len(data.classes)), abs=1e-4)
    assert utility["accuracy"] == utility["commonest_accuracy"]
