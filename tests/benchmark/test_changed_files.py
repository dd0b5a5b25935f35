"""No result is stored under the key of files that were changed while it was worked out."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import leakgrid
from leakgrid.readers.code import load_function
from leakgrid.utils import progress

pytestmark = pytest.mark.usefixtures("tables_only")

NETWORK = """
from pathlib import Path
from torch import nn

class build(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, images):
        if len(images) == 50 and (order := Path(__file__).with_name("edit")).exists():
            order.unlink()
            Path(__file__).with_name("own_gain.py").write_text("GAIN = 0")
        from own_gain import GAIN
        return super().forward(GAIN * images.flatten(1))
"""
TRAIN = """
from pathlib import Path
from sklearn.linear_model import LogisticRegression

def train(inputs, labels):
    if (order := Path(__file__).with_name("edit")).exists():
        order.unlink()
        text = Path(__file__).read_text()
        Path(__file__).write_text("")
        Path(__file__).write_text(text)
    return LogisticRegression().fit(inputs, labels)
"""


@pytest.mark.parametrize("workers", [None, 1])
def test_an_edit_during_training_stores_nothing_under_the_old_key(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    (tmp_path / "network.py").write_text(NETWORK)
    data = {"name": "mnist-sample", "private_rows": 200}
    target = {"model": "factory", "path": str(tmp_path / "network.py"), "data": data, "batch_size": 50}
    grid = {"targets": [target | {"epochs": 2}], "attacks": ["loss"], "seeds": [0, 1]}

    def run(out, **options):
        (tmp_path / "own_gain.py").write_text("GAIN = 1")
        return leakgrid.run(grid, out=tmp_path / out, device="cpu", **options)

    (tmp_path / "edit").touch()
    assert run("out", workers=workers).reason.str.contains("own_gain.py changed during the run").all()
    assert not list(tmp_path.glob("out/store/train-*")) + list(tmp_path.glob("out/store/.progress/*/*"))
    again, fresh = run("out"), run("fresh")
    assert (again.status == "ok").all()
    assert again.auc.equals(fresh.auc)


def test_an_edit_of_the_training_function_counts_even_if_it_is_undone(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "edit").touch()
    inputs = np.random.default_rng(0).normal(size=(400, 3))
    labels = (inputs[:, 0] > 0).astype(int)
    sides = (inputs[:200], labels[:200]), (inputs[200:], labels[200:])
    options = {
        "train": f"{tmp_path}/train.py:train",
        "attacks": ["lira"],
        "references": 2,
        "out": tmp_path / "out",
    }
    first, second = (leakgrid.audit(LogisticRegression().fit(*sides[0]), *sides, **options) for _ in range(2))
    assert first.reason.str.contains("train.py changed during the run").any()
    assert (second.status == "ok").all()


def test_each_file_imports_the_modules_beside_it_as_they_are_now(tmp_path):
    def value(folder, written=None):
        if written:
            Path(tmp_path, folder).mkdir(exist_ok=True)
            Path(tmp_path, folder, "model.py").write_text(
                "def get():\n import own_value\n return own_value.V"
            )
            Path(tmp_path, folder, "own_value.py").write_text(f"V = {written}")
        return load_function(tmp_path / folder / "model.py", "get")()

    assert [value("a", 1), value("a", 2), value("a", 1), value("b", 3), value("a")] == [1, 2, 1, 3, 1]
