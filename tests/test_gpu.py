"""The paths that only a GPU takes: CUDA graphs, bf16, and every attack and defense on the device."""

import copy

import numpy as np
import pytest
import torch

import leakgrid
from leakgrid.attacks.gamin.paper import Gamin
from leakgrid.core.model import Served
from leakgrid.core.oracle import Oracle
from leakgrid.core.stacked import fit_stacked
from leakgrid.core.training import fit
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.targets.classifiers import Mlp1

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda")
TARGET = Mlp1(data=MnistSample(), epochs=2)


def test_the_meter_counts_replayed_steps(digits):
    model, seen = Served(TARGET.build(digits).to(GPU)), torch.zeros((), dtype=torch.long, device=GPU)

    def counting(inputs):
        seen.add_(len(inputs))  # On the device, so a replay counts too.
        return model(inputs)

    oracle = Oracle(counting, 40_000)
    Gamin(queries=40_000).invert(oracle, InversionChallenge(digits.shape, 10, GPU))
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
