import pytest
import torch
from torch import nn
from torch.nn import functional

from leakgrid.attacks.gamin.attack import GaminAttack
from leakgrid.attacks.gamin.networks import PaperSurrogate
from leakgrid.attacks.gamin.paper import Gamin
from leakgrid.attacks.gamin.shared import GaminShared
from leakgrid.attacks.gamin.training import m_global
from leakgrid.targets.classifiers import Mlp1
from tests.trained import CPU, invert, network

DIAGNOSTICS = {"fidelity", "fidelity_mae", "agreement", "combined_accuracy", "m_global", "queries_to_best"}


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 22)])
def test_each_member_of_a_stack_is_the_papers_plain_network(shape):
    torch.manual_seed(0)
    stack, images = PaperSurrogate(shape, 10, 3, CPU, torch.float32), torch.randn(3, 4, *shape)
    together, layers = stack(images), stack.layers(stack.weights)
    for member, hidden in enumerate(images):
        for weight, bias in layers[:2]:
            kernel = weight[member].view(3, 3, hidden.shape[1], -1).permute(3, 2, 0, 1)
            hidden = functional.max_pool2d(functional.conv2d(hidden, kernel, bias[member, 0]).relu(), 2)
        hidden = hidden.movedim(1, -1).flatten(1)
        for (weight, bias), finish in zip(layers[2:], (nn.ReLU(), nn.ReLU(), nn.Identity()), strict=True):
            hidden = finish(hidden @ weight[member] + bias[member])
        torch.testing.assert_close(together[member], hidden, atol=1e-5, rtol=1e-4)


def test_m_global_is_the_papers_formula():
    assert m_global(torch.tensor([[0.2, 0.3]])).item() == pytest.approx(0.2 + abs(0.5 * 0.2 - 0.3))


@pytest.mark.parametrize(
    "attack",
    [
        Gamin(queries=6400, refit_steps=5),
        GaminShared(queries=1280),
        GaminShared(queries=1280, recipe="literal", loss="absolute-error", samples=50),
    ],
)
def test_small_budgets_fill_every_metric(attack):
    found, oracle = invert(attack, network(Mlp1))
    assert set(found.diagnostics) == DIAGNOSTICS
    assert 0 < found.diagnostics["queries_to_best"] <= oracle.used <= attack.queries
    assert all(0 <= found.diagnostics[name] <= 1 for name in DIAGNOSTICS - {"queries_to_best"})


@pytest.fixture
def short_of_memory(monkeypatch):
    """Stacks of more than three classes run out of memory, after wasting that many queries."""

    def arrange(wasted):
        start = GaminAttack.start

        def cramped(self, oracle, challenge, classes):
            if len(classes) > 3:
                oracle.charge(wasted)
                raise torch.OutOfMemoryError
            return start(self, oracle, challenge, classes)

        monkeypatch.setattr(GaminAttack, "start", cramped)
        monkeypatch.setattr(Gamin, "stacks", lambda self, challenge: [challenge.wanted[:, None]])

    return arrange


def test_a_stack_shrinks_when_memory_runs_out(short_of_memory):
    short_of_memory(wasted=50)
    found, oracle = invert(Gamin(queries=2560, refit_steps=1, samples=2), network(Mlp1))
    assert len(found.raw) == 10
    assert oracle.used <= 2560


def test_an_attack_that_lost_much_of_its_budget_fails_rather_than_looking_weak(short_of_memory):
    short_of_memory(wasted=1000)
    with pytest.raises(torch.OutOfMemoryError):
        invert(Gamin(queries=6400), network(Mlp1))
