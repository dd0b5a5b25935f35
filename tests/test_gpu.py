"""The paths that only a GPU takes: CUDA graphs, bf16, and every attack and defense on the device."""

import copy

import numpy as np
import pytest
import torch

import leakgrid
from leakgrid.attacks.gamin.attack import Gamin
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.targets.trained.classifiers import Mlp1
from leakgrid.training.loop import fit
from leakgrid.training.stacked import fit_stacked
from leakgrid.utils.devices import WARM_UP_STEPS, GraphedStep

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda")
TARGET = Mlp1(data=MnistSample(), epochs=2)


def test_the_meter_counts_replayed_steps(digits):
    model, seen = Served(TARGET.build(digits).to(GPU)), torch.zeros((), dtype=torch.long, device=GPU)

    def counting(inputs):
        seen.add_(len(inputs))  # On the device, so a replay counts too.
        return model(inputs)

    oracle = Oracle(counting, 40_000)
    oracle.capturable = True
    Gamin(queries=40_000, recipe="improved").invert(oracle, InversionChallenge(digits.shape, 10, GPU))
    assert 38_000 < seen.item() == oracle.used <= 40_000


def test_a_replayed_stack_trains_as_single_models_do(digits):
    stacked = [TARGET.build(digits).to(GPU) for _ in range(3)]
    single, subsets = copy.deepcopy(stacked), torch.arange(3000).view(3, -1)
    fit_stacked(stacked, digits.private, list(subsets), TARGET.recipe, range(3))
    inputs = digits.evaluation.inputs.to(GPU)
    for seed in range(3):
        fit(single[seed], digits.private[subsets[seed]], TARGET.recipe, seed)
        torch.testing.assert_close(stacked[seed](inputs), single[seed](inputs), atol=0.02, rtol=0)


def test_fast_gamin_draws_as_well_as_plain_gamin(tmp_path):
    grid = {
        "seeds": [0, 1, 2],
        "targets": [{"model": "mlp1", "data": "mnist-sample"}],
        "attacks": [{"name": "gamin", "queries": 128_000, "execution": ["fast", "plain"]}],
    }
    results = leakgrid.run(grid, out=tmp_path, device="cuda")
    plain, fast = (results.likeness[results.attack.str.contains("plain") == side] for side in (True, False))
    print(f"likeness: plain {plain.round(3).tolist()}, fast {fast.round(3).tolist()}")
    assert fast.mean() > 0.3
    assert abs(fast.mean() - plain.mean()) < max(0.05, 3 * np.hypot(fast.sem(), plain.sem()))


def test_every_image_attack_and_defense_runs(tmp_path):
    data = {"name": "mnist-sample", "private_rows": 1000}
    grid = {
        "targets": [{"model": "cnn2", "data": data, "epochs": 2}],
        "defenses": [{"name": name} for name in ("none", "dp-sgd", "labels-only", "dropout", "quantization")],
        "attacks": [
            *({"name": name, "queries": 6400} for name in ("gamin", "gamin-shared", "probe", "mi-face")),
            *({"name": name, "references": 2} for name in ("lira", "rmia")),
            *({"name": name} for name in ("loss", "one-run")),
        ],
    }
    results = leakgrid.run(grid, out=tmp_path, device="cuda")
    assert results.reason[results.status == "failed"].tolist() == []


def test_a_users_network_may_read_values_back(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class build(nn.Linear):\n"
        "    def __init__(self): super().__init__(784, 10)\n"
        "    def forward(self, x): return super().forward(x.flatten(1)) * (x.isfinite().all().item())\n"
    )
    data = {"name": "mnist-sample", "private_rows": 500}
    grid = {
        "targets": [{"model": "factory", "path": str(tmp_path / "net.py"), "data": data, "epochs": 1}],
        "defenses": ["dp-sgd", {"name": "pate", "teachers": 10, "teacher": "network", "steps": 20}],
        "attacks": [{"name": "gamin-shared", "queries": 1280}],
    }
    assert list(leakgrid.run(grid, out=tmp_path / "out", device="cuda").status) == ["ok"] * 2


def test_a_seeded_run_repeats(tmp_path):
    grid = {
        "targets": [{"model": "cnn2", "data": {"name": "mnist-sample", "private_rows": 1000}, "epochs": 2}],
        "defenses": ["none", "dp-sgd", {"name": "pate", "teachers": 10, "steps": 20}],
        "attacks": [{"name": "gamin-shared", "queries": 1280}, {"name": "lira", "references": 2}],
    }
    first, second = (leakgrid.run(grid, out=tmp_path / out, device="cuda") for out in "ab")
    assert (first.status == "ok").all()
    assert first.drop(columns="seconds").equals(second.drop(columns="seconds"))


def test_a_failed_capture_leaves_the_usual_stream():
    stream, step = torch.cuda.current_stream(), GraphedStep(lambda: torch.ones(1, device=GPU).item(), True)
    for _ in range(WARM_UP_STEPS):
        step()
    with pytest.raises(RuntimeError):
        step()
    assert torch.cuda.current_stream() == stream
    assert torch.ones(1, device=GPU).item() == 1
