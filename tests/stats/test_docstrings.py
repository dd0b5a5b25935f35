import doctest
import inspect

import pytest

from leakgrid import stats


@pytest.mark.parametrize(
    "name", ["epsilon_lower_bound", "pate_epsilon", "sampled_exposure", "skew_normal_exposure"]
)
def test_a_public_function_documents_its_arguments_with_an_example_that_runs(name):
    function = getattr(stats, name)
    assert all(f"{argument}:" in function.__doc__ for argument in inspect.signature(function).parameters)
    (example,) = doctest.DocTestFinder().find(function)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted > outcome.failed == 0
