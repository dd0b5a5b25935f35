import pytest
import torch

import leakgrid
from leakgrid.defenses.dp_sgd.clipping import ClippedSum
from leakgrid.targets.trained.language_models import CharCnn, CharGru, CharLstm
from tests.language_models import small
from tests.trained import clipped_by_hand, flat, one_view


@pytest.mark.parametrize("model", [CharLstm, CharGru, CharCnn])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_clipping_equals_one_backward_pass_a_record(model, device):
    _, data, network = small(model, depth=2)
    network, batch = (
        network.double().to(device).train(),
        one_view(data.private[-8:].to(device)),
    )  # One is padded.
    clipped_sum = ClippedSum(network, clip=0.01, like=batch)
    torch.testing.assert_close(flat(clipped_sum(batch)), clipped_by_hand(network, batch, 0.01))
    assert flat(clipped_sum(batch[:1])).norm().item() == pytest.approx(0.01)
    assert not flat(clipped_sum(batch[:0])).any()
    assert clipped_sum.together


def test_private_text_models_learn_and_expose_little(tmp_path):
    models = ["char-lstm", "char-gru", "char-cnn"]
    grid = {
        "targets": {"model": models, "data": {"name": "opticks", "characters": 60_000}, "width": 32},
        "defenses": {"name": "dp-sgd", "epsilon": 8, "epochs": 3, "batch_size": 64},
        "attacks": {
            "name": "exposure",
            "format": "The random number is {digits:4}",
            "insertions": [1, 2],
            "canaries": 8,
        },
    }
    results = leakgrid.run(grid, out=tmp_path)
    assert list(results.status) == ["ok"] * 3
    assert results.epsilon.between(7.9, 8).all()
    assert (results.accuracy > results.commonest_accuracy + 0.02).all()
    assert (results.exposure <= 4).all()
    report = (tmp_path / "leaderboard.md").read_text()
    assert "one record: a window of 64 tokens" in report
    assert "inserted 2 times is 2 records, and has only 2ε" in report
