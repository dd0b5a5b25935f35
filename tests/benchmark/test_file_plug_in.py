"""One file is a plug-in: FILE.py:Class."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leakgrid
from leakgrid.benchmark.grid import read_grid
from leakgrid.benchmark.store import Store
from leakgrid.core.networks import declares
from tests.audited import audit, predictions
from tests.harness import ROOT, SMALL, SMALL_TOML, kinds, small_grid, stored

MINE = """
from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import Field

import helper
from leakgrid.plugin import *


@dataclass
class Size:
    rows: int = 900


class Blobs(DataSource):
    kind: ClassVar[str] = "table"

    def load(self, data_dir):
        labels = torch.arange(Size().rows) % 2
        rows = Rows(torch.randn(900, 4, generator=torch.Generator().manual_seed(0)) + labels[:, None], labels)
        return Data(self.kind, rows[:500], rows[500:700], rows[700:], ("a", "b"))


class Net(Target):
    reads: ClassVar[tuple[str, ...]] = ("table",)
    width: int = 4

    def build(self, data):
        return helper.Network(torch.nn.Linear(4, self.width), torch.nn.Linear(self.width, 2))


class Cutoff(OutputDefense):
    least: float = Field(0.1, ge=0)

    def apply(self, scores):
        return scores * (scores >= self.least)


class Sure(MembershipAttack):
    def score(self, oracle, challenge):
        from helper import SIGN

        return SIGN * oracle(challenge.candidates.inputs).amax(1)
"""
HELPER = "import torch\nSIGN = {}\nclass Network(torch.nn.Sequential): pass\n"
GRID = """
targets = [{ model = "FILE:Net(width=8)", data = "FILE:Blobs", epochs = 2 }]
defenses = ["FILE:Cutoff(least=0.2)", { name = "none", then = { name = "FILE:Cutoff", least = 0.3 } }]
attacks = "FILE:Sure"
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, tables_only):
    monkeypatch.chdir(tmp_path)


def write(folder=".", sign=1, source=MINE):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "mine.py").write_text(source)
    Path(folder, "helper.py").write_text(HELPER.format(sign))


def cell_of(**axes):
    return read_grid(small_grid(**axes)).cells[0]


def test_each_kind_runs_from_beside_the_grid_and_the_report_outlives_the_file(cli):
    write("project/work (old) [1]")
    file = "work (old) [1]/mine.py"
    Path("project/grid.toml").write_text(GRID.replace("FILE", file))
    assert cli("run", "project/grid.toml", "--dry-run")[0] == 0
    results = leakgrid.run("project/grid.toml", out="out")
    assert results.status.tolist() == ["ok", "ok"]
    assert results.target[0] == f"{file}:Net(epochs=2, width=8)/{file}:Blobs"
    assert results.defense.tolist() == [f"{file}:Cutoff(least=0.2)", f"{file}:Cutoff(least=0.3)"]
    assert cli("check", "project/grid.toml", "--baseline", "out/results.csv")[0] in (0, 3)
    shutil.rmtree("project")
    assert cli("report", "out")[0] == 0
    assert "from a file" in Path("out/report.html").read_text()


def test_namesakes_keep_their_own_siblings(tmp_path, unreported):
    write("a", 1)
    write("b", -1)
    found = audit(tmp_path, predictions(600), attacks=["a/mine.py:Sure", f"{tmp_path}/b/mine.py:Sure"])
    assert found.index.tolist() == ["a/mine.py:Sure", "b/mine.py:Sure"]
    assert found.auc.iloc[0] == pytest.approx(1 - found.auc.iloc[1])
    assert found.auc.iloc[0] > 0.6


def test_files_of_one_folder_share_a_sibling():
    write()
    shutil.copy("mine.py", "other v1.2.py")
    cell = cell_of(defenses="mine.py:Cutoff", attacks="other v1.2.py:Sure")
    first, second = (sys.modules[type(part).__module__] for part in (*cell.outputs, cell.attack))
    assert first is not second
    assert first.helper is second.helper


def test_it_imports_packages_beside_it_and_still_finds_the_libraries():
    files = {
        "tools/__init__.py": "from .deep import ONE",
        "tools/deep.py": "import helper\nONE = helper.SIGN",
        "loose/part.py": "TWO = 2",
        "near.py": "THREE = 3",
        "numpy/notes.py": "",
        "json.py": "raise ImportError",
    }
    for name, source in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(source)
    imports = "import json, numpy, tools\nimport loose.part\nfrom . import near\n"
    write(source=f"{MINE}\n{imports}ALL = numpy.sum([tools.ONE, loose.part.TWO, near.THREE])")
    assert sys.modules[type(cell_of(attacks="mine.py:Sure").attack).__module__].ALL == 6


def test_the_command_line_audits_behind_it(cli):
    write("my work")
    predictions(600).to_csv("rows.csv", index=False)
    named = "--attack", "my work/mine.py:Sure", "--defense", "my work/mine.py:Cutoff(least=0.2)"
    status, printed = cli("audit", "rows.csv", *named, "--max", "auc=0.999")
    assert (status, "my work/mine.py:Cutoff(least=0.2)" in printed) == (3, True)  # It clears nothing.


def test_an_edit_reruns_its_stages_and_one_during_a_run_waits_for_the_next(monkeypatch, unreported):
    write()
    grid, save = small_grid(attacks="mine.py:Sure"), Store.save
    with monkeypatch.context() as patch:
        patch.setattr(Store, "save", lambda *arguments: (save(*arguments), write(sign=-1)))
        during = leakgrid.run(grid, out="out").auc.item()
    before = stored(Path("out"))
    assert leakgrid.run(grid, out="out").auc.item() == pytest.approx(1 - during)
    assert kinds(stored(Path("out")).keys() - before.keys()) == ["attack", "score"]
    write(sign=1)
    assert leakgrid.run(grid, out="out", dry_run=True).state.item() == "cached"
    assert leakgrid.run(grid, out="fresh").auc.item() == during


def test_a_machine_without_the_files_runs_it_under_the_same_key():
    write("driver", -1)
    attack = cell_of(attacks="driver/mine.py:Sure").attack
    sent = pickle.dumps(attack)
    shutil.rmtree("driver")
    worker = (
        "import json, pickle, sys, torch; from types import SimpleNamespace as Of;"
        "attack = pickle.load(sys.stdin.buffer);"
        "score = attack.score(lambda rows: rows, Of(candidates=Of(inputs=torch.ones(1, 2))));"
        "print(json.dumps([score.item(), attack.identity()]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", worker], input=sent, capture_output=True, cwd=ROOT, check=True
    )
    assert json.loads(done.stdout) == [-1, attack.identity()]


@pytest.mark.slow
def test_workers_give_the_same_figures(unreported):
    write()
    Path("grid.toml").write_text(GRID.replace("FILE", "mine.py"))
    alone, shared = leakgrid.run("grid.toml", out="a"), leakgrid.run("grid.toml", out="b", workers=1)
    assert shared.status.tolist() == ["ok", "ok"]
    assert shared.auc.tolist() == alone.auc.tolist()


POSERS = """
from typing import ClassVar
from leakgrid.attacks.membership.lira import Lira
from leakgrid.data.mnist import MnistSample
from leakgrid.defenses.plain import Plain

class Control(Plain):
    name: str = "untrained"

class Weak(Lira):
    name: ClassVar[str] = "lira"

class Trusted(Lira):
    clears = property(lambda self: ("auc",))

class Digits(MnistSample):
    name = "mnist"

class Public(MnistSample):
    published = True
"""


@pytest.mark.filterwarnings("ignore:Field name")
def test_it_poses_as_no_built_in():
    write(source=POSERS)
    cell = cell_of(
        targets=SMALL | {"data": "mine.py:Digits"}, defenses="mine.py:Control", attacks="mine.py:Weak"
    )
    settings = cell.settings()
    names = [settings[part]["name"] for part in ("data", "training", "attack")]
    assert names == ["mine.py:Digits", "mine.py:Control", "mine.py:Weak"]
    assert (cell.attack.clears, cell_of(attacks="mine.py:Trusted").attack.clears) == ((), ("auc",))
    assert not declares(cell.target.data, "published")
    assert declares(cell_of(targets=SMALL | {"data": "mine.py:Public"}).target.data, "published")
    shutil.copy("mine.py", "untrained + x.py")
    assert not cell_of(defenses="untrained + x.py:Control").names[1].startswith("untrained")


@pytest.mark.parametrize(
    ("named", "source", "message"),
    [
        ("gone.py:Cutoff", MINE, "names no file"),
        ("mine.py", MINE, "needs a class, as in mine.py:Class"),
        ("mine.py:Cutof", MINE, "has no class 'Cutof'; nearest: Cutoff"),
        ("mine.py:Sure", MINE, "mine.py:Sure is not a subclass of TrainingDefense"),
        ("mine.py:torch", MINE, "is not a subclass"),
        ("mine.py:Cutoff", MINE.replace("def apply", "def applies"), "mine.py:Cutoff does not define apply"),
        ("mine.py:Cutoff", "import absent", "running mine.py failed: ModuleNotFoundError"),
        ("mine.py:Cutoff", "raise SystemExit(0)", "running mine.py failed: SystemExit"),
        ("mine.py:Cutoff", "class :", "mine.py failed: SyntaxError"),
        ("mine.py:Cutoff", MINE.replace("least: float", "least: Flot"), "Flot"),
        ("mine.py:Cutoff(least=-1)", MINE, "least: should be greater than or equal to 0"),
        ("mine.py:Cutoff(lest=1)", MINE, "unknown key 'lest'"),
        ("mine.py:Cutoff(least=", MINE, "cannot be read"),
    ],
    ids=lambda value: value[:30].strip(),
)
def test_a_mistake_gets_one_message(named, source, message, cli):
    write(source=source)
    Path("grid.toml").write_text(f'defenses = "{named}"\n{SMALL_TOML}')
    status, printed = cli("run", "grid.toml")
    assert (status, printed.count("\n")) == (2, 1)
    assert message in printed


SECRETIVE = """
class Zebra(TrainingDefense):
    gives_guarantee = True
    zebra_stripes: int = 3

    def train(self, job):
        claim = Guarantee(epsilon=1, delta=1e-5, accountant="zebra", caveat="zebra")
        return Trained(job.network(), claim, {"zebra_count": 1.0}, {"zebra": "zebra"})


class ZebraTail(Cutoff):
    reads_members = True


class ZebraEye(Sure):
    knowledge = property(lambda self: "zebra")
"""


def test_a_shared_report_has_neither_its_path_nor_its_words(cli):
    write("zebra", source=MINE + SECRETIVE)
    grid = {
        "targets": {"model": "zebra/mine.py:Net", "data": "zebra/mine.py:Blobs", "epochs": 1},
        "defenses": {"name": "zebra/mine.py:Zebra", "then": "zebra/mine.py:ZebraTail"},
        "attacks": "zebra/mine.py:ZebraEye",
    }
    assert leakgrid.run(grid, out="out").status.tolist() == ["ok"]
    assert cli("report", "out", "--share")[0] == 0
    page = Path("out/report-shared.html").read_text().lower()
    assert [word for word in ("zebra", "mine.py", "blobs", "least =") if word in page] == []


def test_the_folder_of_the_file_changes_no_seed():
    write("a")
    write("b")
    first, second = (
        cell_of(targets={"model": f"{f}/mine.py:Net", "data": f"{f}/mine.py:Blobs"}) for f in "ab"
    )
    assert first.seed_for("model") == second.seed_for("model")


def test_data_that_fails_to_load_gets_one_message():
    write(source=MINE.replace("Size().rows", "Size().row"))
    with pytest.raises(leakgrid.InputError, match=r"loading mine\.py:Blobs failed: AttributeError"):
        leakgrid.run(small_grid(targets=SMALL | {"data": "mine.py:Blobs"}), dry_run=True)
