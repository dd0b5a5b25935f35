import pytest
import torch

import leakgrid
from leakgrid.attacks.mi_face import MiFace
from leakgrid.attacks.probe import Probe
from leakgrid.core.stage import Context
from leakgrid.games.inversion.attack import Inverted
from leakgrid.games.inversion.game import class_means
from leakgrid.games.inversion.judge import judge_stage, read_images
from leakgrid.utils.images import blur, smooth_noise
from tests.harness import SMALL, small_grid, without_plots
from tests.trained import CPU


def test_the_judge_reads_digits_and_rejects_nonsense(digits):
    judge, means = judge_stage(digits).work(Context(digits, {}, CPU)), class_means(digits)
    assert judge.info["accuracy"] > 0.9
    assert read_images(judge, 0.1 * blur(means, 1.0) + 0.3, 10).tolist() == list(range(10))
    torch.manual_seed(0)
    nonsense = torch.cat(
        [smooth_noise((50, 1, 28, 28), 1.5, CPU), torch.zeros(1, 1, 28, 28), means.mean(0)[None]]
    )
    assert (read_images(judge, nonsense, 10) == 10).double().mean() > 0.9


def test_a_broken_attack_never_reads_as_no_leakage(tmp_path, monkeypatch):
    def broken(self, oracle, challenge):
        if self.queries != 30:
            oracle(torch.zeros(1, *challenge.shape))
        return Inverted({1: torch.full((10, *challenge.shape), torch.nan if self.queries == 20 else 0.0)})

    monkeypatch.setattr(MiFace, "invert", broken)
    grid = small_grid(defenses=["none", "rounding"], attacks=[{"name": "mi-face", "queries": [10, 20, 30]}])
    with without_plots():
        results = leakgrid.run(grid, out=tmp_path, device="cpu")
    assert results.status.tolist() == ["ok", "failed", "failed", *["not_applicable"] * 3]
    for reason, cause in zip(results.reason, ("same image", "NaN", "never queried"), strict=False):
        assert cause in reason
    assert "No verdict" in (tmp_path / "leaderboard.md").read_text()


def test_a_budget_too_small_is_refused(tmp_path):
    with pytest.raises(leakgrid.InputError, match="at least 1,920"):
        leakgrid.run(small_grid(attacks=[{"name": "gamin", "queries": 100}]), out=tmp_path)


def test_an_attack_on_some_classes_is_scored_on_those_and_clears_nothing(tmp_path, tables_only):
    attacks = [
        {"name": "mi-face", "classes": [8, 0]},
        {"name": "probe", "classes": ["0", "8"], "queries": 3200},
    ]
    results = leakgrid.run(
        small_grid(targets=[SMALL | {"epochs": 30}], attacks=attacks), out=tmp_path, device="cpu"
    )
    assert results.attack[0] == "mi-face(queries=1000, classes=[8, 0])"
    assert (results.likeness > 0.5).all()
    assert set(results.recognised) <= {0, 0.5, 1}
    assert Probe(queries=3200).clears
    assert not Probe(queries=3200, classes=(0, 8)).clears


@pytest.mark.parametrize(
    ("classes", "cause"), [([3], "at least 2"), ([3, 11], "there is no '11'"), ([3, 3], "named twice")]
)
def test_classes_that_cannot_be_attacked_are_refused(classes, cause, tmp_path):
    with pytest.raises(leakgrid.InputError, match=cause):
        leakgrid.run(small_grid(attacks=[{"name": "gamin", "classes": classes}]), out=tmp_path)
