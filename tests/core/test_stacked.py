import copy

import pytest
import torch

from leakgrid.core.devices import in_stacks
from leakgrid.core.stacked import fit_stacked
from leakgrid.core.training import Recipe, fit
from leakgrid.targets.classifiers import Cnn2, Mlp1
from tests.trained import job


@pytest.mark.parametrize("model", [Mlp1, Cnn2])
def test_a_stack_trains_as_single_models_do(digits, model):
    stacked, recipe = [job(model).network() for _ in range(2)], Recipe(2, 32, 0.01, "sgd", "cosine")
    single, subsets = copy.deepcopy(stacked), [torch.arange(103), torch.arange(200, 302)]
    fit_stacked(stacked, digits.private, subsets, recipe, seeds=[5, 6])
    for ours, theirs, subset, seed in zip(stacked, single, subsets, [5, 6], strict=True):
        fit(theirs, digits.private[subset], recipe, seed)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_a_rough_stack_learns_what_an_exact_one_does(digits):
    exact, rough = [job(Mlp1).network()], [job(Mlp1).network()]
    for stack in (exact, rough):
        fit_stacked(
            stack, digits.private, [torch.arange(500)], Recipe(2, 50, 1e-3), [0], rough=stack is rough
        )
    answers = [stack[0](digits.evaluation.inputs).softmax(1) for stack in (exact, rough)]
    assert 0 < (answers[0] - answers[1]).abs().sum(1).mean() < 0.05


def test_running_out_of_memory_halves_the_stack_and_loses_nothing():
    def work(stack):
        if len(stack) > 3:
            raise torch.OutOfMemoryError
        return list(stack)

    assert in_stacks(range(11), 8, work) == list(range(11))
