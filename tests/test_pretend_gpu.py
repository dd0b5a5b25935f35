"""Every component takes its CUDA branches on a simulated GPU, and gives the figures that the CPU gives."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from opacus import PrivacyEngine
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import leakgrid
from leakgrid.benchmark.catalog import ATTACKS, DEFENSES, MODELS
from leakgrid.benchmark.grid import read_grid
from leakgrid.games.registry import GAMES, game_of
from leakgrid.utils.devices import WARM_UP_STEPS, GraphedStep
from tests import checkpoints
from tests.harness import ROOT
from tests.pretend_gpu import GPU, SEEN, pretend_gpu

pytestmark = [pytest.mark.usefixtures("unreported")]
CI = ROOT / "results" / "ci"


def captured(step):
    graphed = GraphedStep(step, True)
    for _ in range(WARM_UP_STEPS + 1):
        graphed()


PLANTED = {
    "mixes devices": lambda there: there + torch.ones(2),
    "a CPU tensor is indexed by a GPU tensor": lambda there: torch.ones(2)[there.long()],
    "numpy() of a GPU tensor": lambda there: there.numpy(),
    "a generator of the other device": lambda _: torch.rand(2, device=GPU, generator=torch.Generator()),
    "item inside a graph capture": lambda there: captured(lambda: there.sum().item()),
    "a mask or a CPU index inside a graph capture": lambda there: captured(lambda: there[there > 0]),
    "a copy between devices inside a graph capture": lambda _: captured(lambda: torch.ones(2).to(GPU)),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_the_simulation_catches_a_planted_fault(kind):
    with pretend_gpu() as faults:
        there = torch.ones(2, device=GPU)
        captured(lambda: there.mul_(there))
        assert (there + torch.tensor(1.0)).cpu().tolist() == [2, 2]
        assert not faults
        PLANTED[kind](there)
    assert [fault for fault in faults if kind in fault]


def test_a_replay_freezes_what_python_decided():
    with pretend_gpu():
        total, counts = torch.zeros((), device=GPU), iter(range(1, 100))
        step = GraphedStep(lambda: total.add_(next(counts)), True)
        for _ in range(6):
            step()
        assert total.item() == 1 + 2 + 3 + 4 + 4 + 4


def test_a_fault_in_a_component_is_traced_to_the_line_that_ran_it(tmp_path, tiny_grid):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "from leakgrid.plugin import OutputDefense\n"
        "class Mine(OutputDefense):\n"
        "    def apply(self, scores): return scores * torch.ones(10)\n"
    )
    with pretend_gpu() as faults:
        leakgrid.run(
            tiny_grid | {"defenses": f"{tmp_path}/mine.py:Mine"}, out=tmp_path / "out", device="cuda"
        )
    assert any(fault.startswith("mul mixes devices at core/model.py") for fault in faults)


DIGITS = {"name": "mnist-sample", "private_rows": 300}
DENSE = {"model": "mlp1", "data": DIGITS, "epochs": 4, "learning_rate": 0.01, "batch_size": 64}
TEXT = {"data": {"name": "opticks", "characters": 1500}, "window": 16, "epochs": 1, "batch_size": 16}
BASE = {"model": "huggingface", "checkpoint": str(CI / "base"), **TEXT}
FOREST = {"model": "given", "source": f"{CI}/inputs.py:forest", "label": "income", "sensitive": "town"}
FOREST |= {"members": str(CI / "members.csv"), "non_members": str(CI / "non-members.csv")}
DP = {"name": "dp-sgd", "noise_multiplier": 0.5, "epochs": 2, "batch_size": 64, "noise": "seeded"}
EXPOSURE = {"name": "exposure", "format": "PIN {digits:2}", "insertions": [2], "canaries": 2, "queries": 50}
REFERENCES = {"name": "rmia", "references": 2}
PATE = {"name": "pate", "teachers": 5, "steps": 6, "questions": 20, "epsilon": 500, "noise": "seeded"}


REPLAYED = "convolutional targets", "pate", "membership", "literal gamin", "given model"


def part(targets, attacks="loss", defenses="none"):
    return {"targets": targets, "attacks": attacks, "defenses": defenses}


def grids(folder):
    """By name, with `folder` holding the files that `own_files` makes."""
    own = {"epochs": 1, "batch_size": 16}
    small = {
        "data": {"name": "arrays", "path": str(folder / "small.npz"), "public_rows": 100},
        "epochs": 2,
        "batch_size": 32,
    }
    dense = DENSE | {"data": small["data"]}
    pictures = {"model": "pretrained", "checkpoint": str(folder / "vit"), "data": small["data"]}
    documents = {"model": "pretrained", "checkpoint": str(folder / "bert")}
    documents["data"] = {"name": "documents", "path": str(folder / "texts.csv"), "classes": checkpoints.NAMES}
    return {
        "dense targets": part(
            [DENSE | {"model": ["soft", "mlp2", "mlp4"], "epochs": 1, "learning_rate": 0.003}]
        ),
        "convolutional targets": part(
            [small | {"model": ["cnn1", "cnn2", "tanh-cnn"]}, small | {"model": "resnet9", "width": 8}],
            REFERENCES,
        ),
        "own network": part(
            {"model": "factory", "path": str(folder / "net.py"), "data": DIGITS, **own}, defenses=["none", DP]
        ),
        "pretrained": part(
            [pictures | own, documents | own | {"tune": ["head", "all"]}], defenses=["none", DP]
        ),
        "training defenses": part(
            DENSE,
            defenses=[
                *("untrained", DP, "weight-decay", "dropout", "fewer-epochs", "quantization"),
                *("label-smoothing", "relaxloss", "hamp"),
            ],
        ),
        "pate": part(
            dense,
            defenses=[
                PATE,
                PATE | {"teacher": "network", "student": "gan"},
                {"name": "pate-baseline", "steps": 6},
            ],
        ),
        "output defenses": part(DENSE, defenses=["rounding", "labels-only", "noise", "top-k", "memguard"]),
        "membership": part(
            DENSE,
            [
                {"name": ["lira", "rmia"], "references": 2},
                {"name": "lira", "references": 2, "worst_case": True},
                {"name": "one-run", "canaries": 100, "guesses": 20},
                "whole-answer",
            ],
        ),
        "inversion and extraction": part(
            dense,
            {"name": ["probe", "mi-face", "knockoff", "gamin-shared"], "queries": 640},
        ),
        "literal gamin": part(
            dense, {"name": "gamin", "recipe": "literal", "classes": [3, 8], "queries": 1500, "samples": 8}
        ),
        "faces": part(
            {"model": "soft", "data": {"name": "att-faces", "shrink": 8, "public_people": 20}},
            {"name": "eigen", "queries": 400},
        ),
        "characters": part(
            {"model": ["char-lstm", "char-gru", "char-cnn"], "width": 16, **TEXT}, EXPOSURE, ["none", DP]
        ),
        "language model": part(
            BASE | {"data": {"name": "opticks", "characters": 9000}},
            ["zlib", "min-k", "min-k++", "reference", "windows", "error-zone", "combined", "verbatim"],
        ),
        "fine-tuning": part(BASE, EXPOSURE, ["lora", DP]),
        "given model": part(FOREST, ["quantile", {"name": "stand-ins", "references": 2}]),
    }


@pytest.fixture(scope="module")
def own_files(tmp_path_factory, digits):
    folder, rows = tmp_path_factory.mktemp("files"), digits.private[:500]
    small = functional.avg_pool2d(rows.inputs, 2)
    np.savez(folder / "small.npz", X=(127.5 * small + 128).byte().numpy(), y=rows.labels.numpy())
    checkpoints.saved(folder / "vit", checkpoints.vit("ViTModel"), checkpoints.image_processor())
    checkpoints.saved(folder / "bert", checkpoints.bert("BertModel"), checkpoints.tokenizer())
    checkpoints.texts(300).to_csv(folder / "texts.csv", index=False)
    (folder / "net.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.Conv2d(1, 1, 7, 7), nn.BatchNorm2d(1), nn.Flatten(),\n"
        "                         nn.Linear(16, 10))\n"
    )
    return folder


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("name", grids(ROOT))
def test_the_gpu_path_gives_the_figures_of_the_cpu(name, own_files, tmp_path, request):
    data_dir = request.getfixturevalue("data_dir") if name == "faces" else None
    run = partial(leakgrid.run, grids(own_files)[name], data_dir=data_dir)
    with patch("leakgrid.benchmark.executor.has_bfloat16", lambda _: False):
        here = run(out=tmp_path / "cpu", device="cpu")
        with pretend_gpu() as faults:
            SEEN.clear()
            there = run(out=tmp_path / "gpu", device="cuda")
    assert there.reason[there.status != "ok"].tolist() == []
    assert not faults
    assert SEEN["gpu calls"]
    assert bool(SEEN["replays"]) == (name in REPLAYED)
    figures = [frame.select_dtypes("number").drop(columns="seconds") for frame in (here, there)]
    if name == "literal gamin":  # A stack draws other noise, and five steps draw no picture.
        figures = [frame[["queries", "accuracy", "fidelity_mae", "m_global"]] for frame in figures]
    pd.testing.assert_frame_equal(*figures, atol=0.02 if name == "literal gamin" else 1e-3)


def test_mixed_precision_and_torchs_newer_tf32_flag_run_there(own_files, tmp_path):
    grid = grids(own_files)["convolutional targets"]
    with torch.backends.flags(fp32_precision="tf32"), pretend_gpu(bfloat16=True) as faults:
        results = leakgrid.run(grid, out=tmp_path, device="cuda")
    assert results.reason[results.status != "ok"].tolist() == []
    assert not faults


@pytest.mark.filterwarnings("ignore::UserWarning")  # Opacus advises its secure mode.
def test_a_watched_loop_gets_the_same_verdict_there(tmp_path):
    def watched(device):
        torch.manual_seed(0)
        rows = TensorDataset(torch.randn(256, 8), torch.randint(2, (256,)))
        network = torch.nn.Linear(8, 2).to(device)
        network, optimizer, loader = PrivacyEngine().make_private(
            module=network,
            optimizer=torch.optim.SGD(network.parameters(), 0.1),
            data_loader=DataLoader(rows, 8),
            noise_multiplier=0.5,
            max_grad_norm=1.0,
        )
        watcher = leakgrid.watch(optimizer, loader)
        for inputs, labels in (*loader, *loader):
            optimizer.zero_grad()
            functional.cross_entropy(network(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
        results = watcher.audit(epsilon=0.1, delta=1e-5, out=tmp_path / device)
        return results.attrs["verdict"], results.wrong[0]

    with pretend_gpu() as faults:
        there = watched("cuda")
    assert there == watched("cpu") == ("fail", "noise")
    assert not faults


def test_nothing_is_left_out(own_files):
    cells = [cell for grid in grids(own_files).values() for cell in read_grid(grid).cells]
    assert {cell.target.name for cell in cells} == set(MODELS.built_in)
    assert {each.name for cell in cells for each in (cell.training, *cell.outputs)} == set(DEFENSES.built_in)
    assert {cell.attack.name for cell in cells} == set(ATTACKS.built_in)
    assert set(GAMES.values()) - {game_of(cell.attack) for cell in cells} == {
        GAMES["dp-training"]
    }  # Watched.
