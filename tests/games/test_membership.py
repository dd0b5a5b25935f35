import pytest
import torch
from safetensors.torch import load_file

import leakgrid
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.utils.subsets import halves
from tests.harness import SMALL, small_grid


@pytest.mark.parametrize("count", [2, 3, 16])
def test_every_row_is_in_some_references_and_out_of_others(count):
    times = halves(103, count, seed=0).sum(0)
    assert set(times.tolist()) <= {count // 2, count - count // 2}


def test_references_share_the_targets_defense_and_are_trained_once(tmp_path, monkeypatch):
    train, trained = DpSgd.train, []
    monkeypatch.setattr(
        DpSgd, "train", lambda self, job: trained.append((self, job.recipe)) or train(self, job)
    )
    attacks = [{"name": name, "references": 3} for name in ("lira", "rmia")]
    results = leakgrid.run(small_grid(defenses=["dp-sgd"], attacks=attacks), out=tmp_path, device="cpu")
    assert len(trained) == 1 + 3
    assert len(set(trained)) == 1
    assert (results.auc_low < results.auc).all()
    assert (results.tpr_at_01pct_high == 1).all()  # 250 non-members cannot place that threshold.
    assert load_file(tmp_path / results.evidence[0])["scores"].shape == torch.Size([500])
    page = (tmp_path / "leaderboard.md").read_text()
    assert all(title in page for title in ("ROC curves", "By class", "Most exposed records"))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"attacks": [{"name": "lira", "references": 1}]}, "at least 2"),
        ({"attacks": [{"name": "one-run", "canaries": 100}]}, "cannot exceed canaries"),
        ({"targets": [SMALL | {"data": {"name": "mnist-sample", "private_rows": 10}}]}, "at least 200"),
    ],
)
def test_too_little_is_refused_before_training(tmp_path, axes, message):
    with pytest.raises(leakgrid.InputError, match=message):
        leakgrid.run(small_grid(**axes), out=tmp_path)
    assert not list(tmp_path.glob("store/train*"))
