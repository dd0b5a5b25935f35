import numpy as np
import pytest
import torch
from torch import nn

from leakgrid.core.data import Rows
from leakgrid.core.recipe import Recipe
from leakgrid.training.loop import fit
from tests.audited import audit

pytestmark = pytest.mark.usefixtures("unreported")


@pytest.mark.parametrize("trained", [True, False])
def test_a_module_gives_its_classes_away_in_its_own_range_and_layout(tmp_path, digits, trained):
    rows = digits.private[:1200]
    rows = Rows((rows.inputs[:, :, ::2, ::2].permute(0, 2, 3, 1) + 1) / 2, rows.labels)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(196, 10))
    fit(network, rows[:600], Recipe(20 * trained, 100, 0.01), seed=0)
    sides = [(part.inputs, part.labels) for part in (rows[:600], rows[600:])]
    found = audit(tmp_path, network, *sides, references=0, inversion_queries=12_000, max={"likeness": 0.3})
    drawn = found[found.game == "inversion"]
    assert list(drawn.status) == ["ok"] * len(drawn)
    assert np.all(drawn.likeness > 0.4 if trained else drawn.likeness < 0.2)
    assert found.attrs["verdict"] == ("fail" if trained else "inconclusive")
    assert all(weight.requires_grad for weight in network.parameters())
