import pytest
import torch
from torch import nn

from leakgrid.core.recipe import Recipe
from leakgrid.training.loop import train
from leakgrid.utils.devices import without_denormals


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_the_schedule_runs_on_across_epochs(schedule, factors):
    layer, weights = nn.Linear(1, 1), []

    def backward(_):
        weights.append(layer.weight.item())
        layer.weight.sum().backward()

    train(layer, Recipe(2, 1, 0.1, schedule=schedule), 2, lambda _: range(2), backward)
    # Under a constant gradient, each of Adam's steps is as long as the learning rate.
    steps = -torch.tensor([*weights, layer.weight.item()]).diff()
    assert (steps / 0.1).tolist() == pytest.approx(factors, abs=1e-3)


def test_a_frozen_layer_stays_as_it_is_even_under_weight_decay():
    network = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
    before = [layer.weight.clone() for layer in network]
    recipe = Recipe(2, 1, 0.1, weight_decay=0.5)
    train(network, recipe, 1, lambda _: [torch.ones(2)], lambda batch: network(batch).sum().backward())
    assert [torch.equal(layer.weight, old) for layer, old in zip(network, before, strict=True)] == [
        True,
        False,
    ]
    assert not network.training


def test_flushing_denormals_can_be_nested():
    tiny = torch.tensor(1e-37)
    with without_denormals():
        outer = (tiny / 100).item()
        with without_denormals():
            pass
        assert (tiny / 100).item() == outer
    assert (tiny / 100).item() > 0
