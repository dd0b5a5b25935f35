"""Weight decay, dropout and quantization, on a classifier and on a text model."""

import pytest
import torch

from leakgrid.core.defense import Job
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.dropout import Dropout
from leakgrid.defenses.plain import Plain
from leakgrid.defenses.quantization import Quantization
from leakgrid.defenses.weight_decay import WeightDecay
from leakgrid.targets.trained.classifiers import Mlp1, Soft
from tests.language_models import small


@pytest.fixture(params=[Soft, Mlp1, None], ids=["soft", "mlp1", "char-lstm"])
def job(request, digits):
    target, data = (
        (request.param(data=MnistSample(), epochs=2), digits) if request.param else small(epochs=2)[:2]
    )
    rows, classes = data.private[:500], len(data.classes)
    return Job(
        lambda: target.build(data),
        target.recipe,
        data.kind,
        rows,
        data.public,
        classes,
        0,
        torch.device("cpu"),
    )


def weights(defense, job):
    return torch.nn.utils.parameters_to_vector(defense.train(job).network.parameters())


def test_weight_decay_shrinks_the_weights(job):
    assert weights(WeightDecay(strength=50), job).norm() < 0.95 * weights(Plain(), job).norm()


def test_dropout_changes_training_but_not_the_served_network(job):
    assert not torch.allclose(weights(Dropout(rate=0.5), job), weights(Plain(), job))
    trained, plain = Dropout(rate=0.5).train(job).network, job.network().eval()
    plain.load_state_dict(trained.state_dict())
    torch.testing.assert_close(trained(job.rows.inputs), plain(job.rows.inputs))


def test_quantization_moves_each_weight_to_the_nearest_of_few_levels(job):
    quantized, plain = (defense.train(job).network for defense in (Quantization(bits=3), Plain()))
    for rounded, exact in zip(quantized.parameters(), plain.parameters(), strict=True):
        assert len(rounded.unique()) <= 8
        assert (rounded - exact).abs().max() <= (exact.max() - exact.min()) / 14 + 1e-6
