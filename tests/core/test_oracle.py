import pytest
import torch

from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.defenses.labels_only import LabelsOnly
from leakgrid.defenses.rounding import Rounding
from leakgrid.targets.trained.classifiers import Soft
from leakgrid.utils.errors import BudgetExceeded
from tests.trained import job, network


def test_the_model_never_sees_rows_beyond_the_budget():
    seen = []
    oracle = Oracle(lambda rows: seen.append(len(rows)) or rows, budget=100)
    oracle(torch.zeros(64, 3))
    with pytest.raises(BudgetExceeded):
        oracle(torch.zeros(64, 3))
    assert sum(seen) == oracle.used == 64


def test_each_row_keeps_its_score_and_no_gradient(digits):
    oracle, inputs = Oracle(Served(network(Soft)), 2000), digits.public.inputs[:703].clone().requires_grad_()
    scores = oracle(inputs)
    torch.testing.assert_close(oracle(inputs.flip(0)).flip(0), scores)
    assert not scores.requires_grad


@pytest.mark.parametrize("filters", [[], [LabelsOnly().apply], [Rounding().apply]])
def test_nan_is_noticed_behind_any_defense(digits, filters):
    broken = job(Soft).network().requires_grad_(False)
    broken[-1].bias[3] = torch.nan
    oracle = Oracle(Served(broken, filters), 10)
    oracle(digits.public.inputs[:2])
    with pytest.raises(FloatingPointError):
        oracle.verify()


def test_output_defenses():
    scores = torch.tensor([[0.126, 0.874]])
    torch.testing.assert_close(Rounding(decimals=2).apply(scores), torch.tensor([[0.13, 0.87]]))
    assert LabelsOnly().apply(scores).tolist() == [[0, 1]]
