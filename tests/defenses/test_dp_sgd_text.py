import pytest
import torch

import leakgrid
from leakgrid.defenses.dp_sgd import clipping
from leakgrid.defenses.dp_sgd.clipping import RowByRow, clipped_gradients
from leakgrid.targets.trained.language_models import CharCnn, CharGru, CharLstm
from tests.language_models import small


@pytest.mark.parametrize("model", [CharLstm, CharGru, CharCnn])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_clipping_equals_one_backward_pass_a_record(model, device, monkeypatch):
    monkeypatch.setattr(clipping, "TOKENS_AT_ONCE", 3 * 64)
    _, data, network = small(model, depth=2)
    network, names = network.double().to(device).train(), list(network.state_dict())
    batch = data.private[-8:].to(device)  # The last record is padded.
    expected = RowByRow(network, clip=0.01)(batch)
    one_record = torch.cat([part.flatten() for part in RowByRow(network, clip=0.01)(batch[:1])])
    assert one_record.norm().item() == pytest.approx(0.01)

    gradients = clipped_gradients(network, clip=0.01, like=batch)
    assert isinstance(gradients, clipping.GhostClipping)
    torch.testing.assert_close(gradients(batch), expected, rtol=1e-3, atol=1e-7)
    assert not any(total.any() for total in gradients(batch[:0]))
    gradients.release()
    assert list(network.state_dict()) == names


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
