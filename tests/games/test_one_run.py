import torch

import leakgrid
from leakgrid.core.noise import Noise

TARGET = {"model": "mlp1", "data": {"name": "mnist-sample", "private_rows": 1000}, "epochs": 15}
PRIVATE = {"name": "dp-sgd", "epsilon": 1}


def audit(out, *defenses):
    grid = {"targets": [TARGET], "defenses": list(defenses), "attacks": ["one-run"]}
    return leakgrid.run(grid, out=out, device="cpu"), (out / "leaderboard.md").read_text()


def test_the_bound_is_high_undefended_and_within_a_true_claim(tmp_path):
    results, page = audit(tmp_path, "none", PRIVATE, "untrained")
    undefended, private, untrained = results.epsilon_lower
    assert undefended >= 1.5
    assert private <= 1
    assert untrained == 0
    assert "Not refuted" in page
    assert "CONTRADICTION" not in page


def test_dp_sgd_that_forgets_its_noise_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Noise, "gaussian", lambda self, *shape: torch.zeros(shape))
    results, page = audit(tmp_path, PRIVATE)
    assert results.epsilon_lower[0] > 1
    assert "is contradicted" in results.reason[0]
    assert results.attrs["verdict"] == "fail"
    assert page.index("CONTRADICTION") < page.index("Which defense helped")
