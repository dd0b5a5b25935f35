import pytest
import torch

import leakgrid
from leakgrid.utils.noise import Noise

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
    assert results.epsilon_gaussian[0] > undefended
    assert results.epsilon_power[1] > 1
    assert "Not refuted" in page
    assert "CONTRADICTION" not in page


def test_dp_sgd_that_forgets_its_noise_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Noise, "gaussian", lambda self, *shape: torch.zeros(shape))
    results, page = audit(tmp_path, PRIVATE)
    assert results.epsilon_lower[0] > 1
    assert "is contradicted" in results.reason[0]
    assert results.attrs["verdict"] == "fail"
    assert page.index("CONTRADICTION") < page.index("Which defense helped")


@pytest.fixture
def census(adult, tmp_path):
    adult.head(4000).to_csv(path := tmp_path / "adult.csv", index=False)
    adult.tail(1000).to_csv(public := tmp_path / "public.csv", index=False)
    return {"name": "table", "path": str(path), "label_column": "income", "public": str(public)}


def gated(out, model, data, defense, seeds=(0,)):
    target = {"model": model, "data": data}
    grid = {"targets": [target], "defenses": [defense], "attacks": ["one-run"], "seeds": list(seeds)}
    return leakgrid.run(grid | {"max": {"epsilon_lower": 2}}, out=out / "out", device="cpu")


def test_canaries_suit_a_table(census, tmp_path, unreported):
    results = gated(tmp_path, "mlp1", census, "none")
    assert results.epsilon_lower.min() > 2
    assert results.attrs["verdict"] == "fail"


def test_a_model_too_small_to_memorise_gives_no_pass(census, tmp_path, unreported):
    results = gated(tmp_path, "soft", census, "dp-sgd(epsilon=2)")
    assert results.attrs["verdict"] == "inconclusive"
    assert "lacks the power" in results.reason[0]


def test_missing_noise_on_a_table_never_passes(census, tmp_path, unreported, monkeypatch):
    monkeypatch.setattr(Noise, "gaussian", lambda self, *shape: torch.zeros(shape))
    assert gated(tmp_path, "mlp1", census, "dp-sgd(epsilon=2)", (0, 1)).attrs["verdict"] != "pass"
