import copy

import pytest
import torch

from leakgrid.core.recipe import Recipe
from leakgrid.targets.trained.classifiers import Cnn2, Mlp1, Mlp2, Soft
from leakgrid.training.loop import fit
from leakgrid.training.stacked import fit_many, fit_stacked
from leakgrid.utils.devices import in_stacks
from tests.trained import job

SGD, ADAM = Recipe(2, 32, 0.01, "sgd", "cosine"), Recipe(2, 32, 1e-4, weight_decay=0.1)


@pytest.mark.parametrize(
    ("train", "model", "recipe"),
    [
        (fit_stacked, Mlp1, SGD),
        (fit_stacked, Cnn2, SGD),
        (fit_many, Soft, SGD),
        (fit_many, Mlp2, SGD),
        (fit_many, Mlp2, ADAM),
    ],
)
def test_many_train_as_single_models_do(digits, train, model, recipe):
    stacked = [job(model).network() for _ in range(2)]
    single, subsets = copy.deepcopy(stacked), [torch.arange(103), torch.arange(200, 302)]
    train(stacked, digits.private, subsets, recipe, seeds=[5, 6])
    for ours, theirs, subset, seed in zip(stacked, single, subsets, [5, 6], strict=True):
        fit(theirs, digits.private[subset], recipe, seed)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_running_out_of_memory_halves_the_stack_and_loses_nothing():
    def work(stack):
        if len(stack) > 3:
            raise torch.OutOfMemoryError
        return list(stack)

    assert in_stacks(range(11), 8, work) == list(range(11))
