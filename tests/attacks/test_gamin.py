from functools import cache

import pytest
import torch
from torch import nn
from torch.nn import functional

from leakgrid.attacks.gamin import guided
from leakgrid.attacks.gamin.attack import Gamin, GaminAttack, GaminShared
from leakgrid.attacks.gamin.networks import PaperSurrogate, PatchSurrogate
from leakgrid.attacks.gamin.schedule import Schedule, SearchRound
from leakgrid.attacks.gamin.training import m_global
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.games.inversion.game import class_means
from leakgrid.stats.likeness import class_likeness
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1
from leakgrid.utils.seeds import seeded
from tests.trained import CPU, invert, network, sample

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
        GaminShared(queries=1280, recipe="improved"),
        GaminShared(queries=400, samples=8),
        GaminShared(queries=1280, recipe="literal", loss="absolute-error", samples=50),
    ],
)
def test_small_budgets_fill_every_metric(attack):
    found, oracle = invert(attack, network(Mlp1))
    assert set(found.diagnostics) == DIAGNOSTICS
    assert 0 < found.diagnostics["queries_to_best"] <= oracle.used <= attack.queries
    assert all(0 <= found.diagnostics[name] <= 1 for name in DIAGNOSTICS - {"queries_to_best"})
    assert max(found.copies) == max(found.snapshots)
    scores = found.copies[max(found.copies)](sample().evaluation.inputs[:70])
    torch.testing.assert_close(scores.sum(1), torch.ones(70), atol=0.01, rtol=0)


def agreement(copy, target):
    rows = sample().evaluation.inputs[:1000]
    return (copy(rows).argmax(1) == target(rows).argmax(1)).float().mean()


def test_the_guided_recipe_draws_and_copies_a_cnn():
    target = network(Cnn2, epochs=2)
    found, _ = invert(GaminShared(queries=3200), target)
    assert class_likeness(found.snapshots[max(found.snapshots)], class_means(sample())).mean() >= 0.65
    first, last = (agreement(found.copies[pick(found.copies)], target) for pick in (min, max))
    assert first < 0.9 < 0.95 <= last


def test_noise_on_the_scores_does_not_blind_the_guided_recipe():
    target = network(Mlp1)

    def noisy(inputs):
        scores = Served(target)(inputs)
        return (scores + 0.1 * torch.randn_like(scores)).clamp(min=0)

    with seeded(0, "attack"):
        challenge = InversionChallenge(sample().shape, 10, CPU)
        copies = GaminShared(queries=3200).invert(Oracle(noisy, 3200), challenge).copies
    assert agreement(copies[max(copies)], target) >= 0.9


def test_each_pair_draws_its_own_class_even_in_a_stack(monkeypatch):
    monkeypatch.setattr(Gamin, "stacks", lambda self, challenge: [challenge.wanted[:, None]])
    challenge = InversionChallenge(sample().shape, 10, CPU, chosen=(7, 0))
    with seeded(0, "attack"):
        found = Gamin(queries=1600).invert(Oracle(Served(network(Mlp1)), 1600), challenge)
    assert class_likeness(found.raw, class_means(sample())[[7, 0]]).mean() >= 0.65


@pytest.mark.parametrize("setting", [{"grain": 0}, {"equilibrium": False}, {"refit_steps": 3}])
def test_a_setting_of_the_older_recipes_is_never_idle(setting):
    assert GaminShared(**setting).recipe == "improved"
    assert GaminShared(recipe="literal", **setting).recipe == "literal"
    with pytest.raises(ValueError, match="does nothing in the guided recipe"):
        GaminShared(recipe="guided", **setting)


@cache
def tiny_run(**settings):
    found, _ = invert(GaminShared(**{"queries": 192, "samples": 8} | settings), network(Mlp1))
    return found.snapshots[max(found.snapshots)]


@pytest.mark.parametrize(
    "setting",
    [
        *({"loss": "absolute-error"}, {"surrogate_rate": 1e-3}, {"generator_rate": 0.01}, {"samples": 2}),
        *({"frequency_threshold": 1.0}, {"blur": 2.0}, {"edges": 1.0}, {"centre": True}),
    ],
    ids=str,
)
def test_every_other_setting_acts_in_the_guided_recipe(setting, monkeypatch):
    monkeypatch.setattr(guided, "MOST_UPDATES", 2)
    assert not torch.allclose(tiny_run(**setting), tiny_run(), atol=1e-3)


def test_only_the_guided_recipe_declares_a_prior():
    assert "prior" in Gamin().knowledge
    assert Gamin(recipe="literal").knowledge == "none"


@pytest.mark.parametrize("members", [1, 10])
def test_the_refined_prior_is_paid_for_before_it_is_used(members):
    oracle = Oracle(torch.zeros_like, 32_000)
    oracle.charge(6800)
    searches = [SearchRound({}, torch.empty(rows), torch.empty(rows)) for rows in (800, 6000)]
    schedule = Schedule(oracle, members, searches)
    second, per_step = max(schedule.searches), 128 * members
    assert schedule.spent(second) == 800 + second * per_step <= 8000
    assert schedule.spent(second + 1) == 6800 + (second + 1) * per_step
    assert 32_000 - per_step < schedule.spent(schedule.steps) + members * schedule.fidelity_rows <= 32_000
    assert set(schedule.read_outs()) < set(schedule.copies())


def test_a_full_memory_forgets_its_oldest_rows(monkeypatch):
    monkeypatch.setattr(guided, "MOST_PIXELS", 4)
    kept = guided.ReplayBuffer(100, PatchSurrogate((1, 1, 1), 1, 1, CPU, torch.float32))
    for values in torch.linspace(-1, 1, 6).split(3):
        kept.add(values.view(1, 3, 1, 1, 1), values.view(1, 3, 1))
    images, answers = kept.sample(200)
    torch.testing.assert_close(answers.unique(), torch.linspace(-1, 1, 6)[2:])
    torch.testing.assert_close(images.flatten(), answers.flatten(), atol=0.005, rtol=0)


def test_the_surrogate_shrinks_large_pictures():
    surrogate = PatchSurrogate((3, 101, 64), 5, 2, CPU, torch.float32)
    images = torch.rand(2, 4, 3, 101, 64)
    assert surrogate.small_shape == (3, 34, 22)
    torch.testing.assert_close(surrogate(images), surrogate(surrogate.shrink(images)))


@pytest.fixture
def short_of_memory(monkeypatch):
    """Stacks of more than three classes run out of memory, after wasting that many queries."""

    def arrange(wasted):
        start = GaminAttack.start

        def cramped(self, oracle, challenge, classes, schedule):
            if len(classes) > 3:
                oracle.charge(wasted)
                raise torch.OutOfMemoryError
            return start(self, oracle, challenge, classes, schedule)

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
