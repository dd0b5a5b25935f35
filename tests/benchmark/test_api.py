import gc
import shutil

import pandas as pd
import pytest
import torch

import leakgrid
from leakgrid.attacks.membership.loss import Loss
from leakgrid.benchmark.store import Store
from leakgrid.data import mnist
from leakgrid.defenses.plain import Plain
from tests.harness import SMALL, SMALL_TOML, kinds, small_grid, stored

pytestmark = pytest.mark.usefixtures("tables_only")

EVERYTHING = ["attack", "score", "train", "utility"]
DP = {"name": "dp-sgd", "noise_multiplier": 1.0}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    leakgrid.run(small_grid(defenses=["none", DP]), out=out)
    return out


def redone(grid, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "moved")
    before = stored(out)
    assert set(leakgrid.run(grid, out=out).status) == {"ok"}
    return kinds(dict(stored(out).items() - before.items()))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"defenses": [DP, "none"], "description": "Reordered."}, []),
        ({"defenses": ["rounding"]}, ["attack", "score", "utility"]),
        ({"defenses": ["none", DP | {"noise_multiplier": 2.0}]}, EVERYTHING),
        ({"seeds": [0, 1]}, EVERYTHING),
        ({"targets": [SMALL | {"learning_rate": 0.01}]}, EVERYTHING),
        ({"targets": [SMALL | {"data": SMALL["data"] | {"public_rows": 100}}]}, EVERYTHING),
    ],
)
def test_only_what_depends_on_a_change_reruns(change, expected, finished, tmp_path):
    assert redone(small_grid(**change), finished, tmp_path) == expected


@pytest.mark.parametrize(("component", "expected"), [(Loss, ["attack", "score"]), (Plain, EVERYTHING)])
def test_a_new_version_of_a_component_reruns(component, expected, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(component, "version", component.version + 1)
    assert redone(small_grid(), finished, tmp_path) == expected


def test_one_changed_pixel_reruns(finished, tmp_path, monkeypatch):
    def image_rows(pixels, labels, plain=mnist.image_rows):
        pixels[0].flat[0] += 1
        return plain(pixels, labels)

    monkeypatch.setattr(mnist, "image_rows", image_rows)
    assert redone(small_grid(), finished, tmp_path) == EVERYTHING


def test_each_epsilon_has_its_own_model(tmp_path):
    results = leakgrid.run(small_grid(defenses=[{"name": "dp-sgd", "epsilon": [1, 2]}]), out=tmp_path)
    assert results.epsilon.tolist() == pytest.approx([1, 2], abs=0.05)
    assert kinds(stored(tmp_path)).count("train") == 2


def test_a_cell_gives_the_same_alone_as_in_a_grid(finished, tmp_path):
    alone = leakgrid.run(small_grid(defenses=[DP]), out=tmp_path).evidence[0]
    assert (tmp_path / alone).read_bytes() == (finished / alone).read_bytes()


def test_a_failed_cell_is_recorded_and_the_others_go_on(tmp_path, cli):
    grid = tmp_path / "grid.toml"
    grid.write_text(SMALL_TOML.replace("epochs = 2", 'optimizer = "sgd"\nlearning_rate = [3e38, 0.01]'))
    status, printed = cli("run", grid, "--out", tmp_path / "out")
    failed, fine = pd.read_csv(tmp_path / "out/results.csv").itertuples()
    assert (status, failed.status, fine.status) == (1, "failed", "ok")
    assert "diverged" in failed.reason
    assert "diverged" in printed
    assert pd.isna(failed.auc)
    assert kinds(stored(tmp_path / "out")) == EVERYTHING


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda self, oracle, challenge: oracle(challenge.candidates.inputs)[:, 0] * torch.nan, "NaN"),
        (lambda self, oracle, challenge: oracle(challenge.candidates.inputs.repeat(2, 1, 1, 1)), "budget"),
        (lambda self, oracle, challenge: exit(0), "SystemExit"),
    ],
)
def test_a_broken_attack_fails_its_cell_and_is_tried_again(fault, cause, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Loss, "score", fault)
        (cell,) = leakgrid.run(small_grid(), out=tmp_path).itertuples()
    assert cell.status == "failed"
    assert cause in cell.reason
    assert leakgrid.run(small_grid(), out=tmp_path).status[0] == "ok"


def test_a_pairing_that_makes_no_sense_is_not_zero_leakage(tmp_path):
    (cell,) = leakgrid.run(small_grid(attacks=["exposure"]), out=tmp_path).itertuples()
    assert (cell.status, pd.isna(cell.exposure)) == ("not_applicable", True)
    assert "text" in cell.reason


def test_no_tensors_pile_up_as_cells_finish(tmp_path, monkeypatch):
    held = []

    def save(store, key, artifact, plain=Store.save):
        if key.startswith("score"):
            gc.collect()
            tensors = [t for t in gc.get_objects() if type(t) in (torch.Tensor, torch.nn.Parameter)]
            held.append(sum(tensor.nbytes for tensor in tensors if tensor.layout == torch.strided))
        plain(store, key, artifact)

    monkeypatch.setattr(Store, "save", save)
    data = SMALL["data"] | {"public_rows": [100, 101, 102]}
    leakgrid.run(small_grid(targets=[SMALL | {"data": data}], seeds=[0, 1]), out=tmp_path)
    assert len(held) == 6
    assert max(held[2:]) - min(held[2:]) < 10_000  # One model is 31,400 bytes.


def test_a_dry_run_shows_the_plan_and_writes_nothing(finished, tmp_path, cli):
    grid = tmp_path / "grid.toml"
    grid.write_text(f'defenses = ["none", "rounding", "untrained"]\n{SMALL_TOML}')
    status, printed = cli("run", grid, "--out", tmp_path / "out", "--dry-run")
    assert status == 0
    assert "3 cells, 0 cached; at most 1,500 queries" in printed
    assert not (tmp_path / "out").exists()
    states = leakgrid.run(grid, out=finished, dry_run=True).state.tolist()
    assert states == ["cached", "to run: 3 of 4 stages", "to run: 4 of 4 stages"]


def test_hours_on_a_cpu_are_announced(tmp_path, cli):
    grid = tmp_path / "grid.toml"
    grid.write_text(SMALL_TOML.replace('"loss"', '"gamin"\nqueries = 100_000_000'))
    assert "hours" in cli("run", grid, "--dry-run", "--device", "cpu")[1]
