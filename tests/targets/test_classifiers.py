import pytest

from leakgrid.core.model import Served
from leakgrid.data.mnist import Mnist, MnistSample
from leakgrid.targets.trained.classifiers import Cnn1, Cnn2, Mlp1, Mlp2, Soft
from tests.trained import job, network


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (Soft, [(10, 784)]),
        (Mlp1, [(100, 784), (10, 100)]),
        (Mlp2, [(200, 784), (200, 200), (10, 200)]),
        (Cnn1, [(32, 1, 2, 2), (200, 32 * 13 * 13), (10, 200)]),
        (Cnn2, [(32, 1, 2, 2), (64, 32, 2, 2), (200, 64 * 6 * 6), (10, 200)]),
    ],
)
def test_the_papers_layers(model, weights):
    assert [tuple(p.shape) for p in job(model).network().parameters() if p.ndim > 1] == weights


@pytest.mark.parametrize(("model", "floor"), [(Soft, 0.83), (Mlp1, 0.91)])
def test_default_recipes_reach_the_papers_accuracy(data_dir, model, floor):
    data = Mnist().load(data_dir)
    assert model(data=Mnist()).utility(Served(network(model, data)), data)["accuracy"] >= floor


def test_the_splits_are_disjoint(digits):
    rows = digits.private + digits.evaluation + digits.public
    assert len(rows.inputs.unique(dim=0)) == len(rows) == 15_000
    assert (rows.inputs.min(), rows.inputs.max()) == (-1, 1)


def test_rounding_to_ties_earns_no_accuracy(digits):
    blank = Served(network(Soft), [lambda scores: 0 * scores])
    assert Soft(data=MnistSample()).utility(blank, digits)["accuracy"] == pytest.approx(0.1)
