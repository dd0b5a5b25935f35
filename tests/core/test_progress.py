"""A run that is interrupted inside a stage resumes there, and ends as if it had never stopped."""

import pytest
import torch

import leakgrid
from leakgrid.utils import progress
from leakgrid.utils.progress import progress_in, resumable
from tests.harness import SMALL, outcome, small_grid

pytestmark = pytest.mark.usefixtures("tables_only")

LITERAL = {"name": "gamin", "recipe": "literal", "classes": [3, 8], "queries": 900, "samples": 8}
TEXT = {"model": "char-lstm", "data": {"name": "opticks", "characters": 5000}, "width": 8, "epochs": 3}
GRIDS = {
    "training": (small_grid(targets=[SMALL | {"epochs": 4}]), 2),
    "dp-sgd": (small_grid(targets=[SMALL | {"epochs": 4}], defenses=["dp-sgd"]), 2),
    "references": (small_grid(attacks=[{"name": "lira", "references": 2}]), 3),
    "history": ({"targets": [TEXT], "attacks": [{"name": "exposure", "format": "pin {digits:2}"}]}, 2),
    "gamin": (small_grid(attacks=[LITERAL | {"execution": "plain"}]), 6),
    "gamin-shared": (small_grid(attacks=[{"name": "gamin-shared", "queries": 640, "samples": 8}]), 2),
}


@pytest.fixture
def saves(monkeypatch):
    """Every step is saved. Gives the list of saves, and interrupts the run at its `stop`."""

    class Saves(list):
        stop = None

    made, save = Saves(), progress._save

    def counted(path, done, kept):
        save(path, done, kept)
        made.append(done)
        if len(made) == made.stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    monkeypatch.setattr(progress, "_save", counted)
    return made


@pytest.mark.parametrize("name", GRIDS)
def test_a_resumed_stage_repeats_no_step_and_gives_the_same_result(name, tmp_path, saves):
    grid, stop = GRIDS[name]
    leakgrid.run(grid, out=tmp_path / "whole", device="cpu")
    steps = list(saves)
    saves.clear()
    saves.stop = stop
    with pytest.raises(KeyboardInterrupt):
        leakgrid.run(grid, out=tmp_path / "resumed", device="cpu")
    assert list((tmp_path / "resumed").glob("store/.progress/*/*"))

    results = leakgrid.run(grid, out=tmp_path / "resumed", device="cpu")
    assert set(results.status) == {"ok"}
    assert saves == steps
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "whole")
    assert not list((tmp_path / "resumed").glob("store/.progress/*"))


def test_damaged_progress_counts_as_none(tmp_path, saves):
    def count(until):
        total = torch.zeros(())
        with progress_in(tmp_path):
            steps = [step for step in resumable("count", until, total) if total.add_(1)]
        return steps, total.item()

    assert count(3) == ([0, 1, 2], 3)
    assert count(3) == ([], 3)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert count(3) == ([0, 1, 2], 3)
