import subprocess
import sys
from importlib.metadata import version

import pytest
import torch

from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS
from leakgrid.benchmark.grid import SUITES
from tests.harness import ROOT, SMALL_TOML


@pytest.fixture(autouse=True)
def beside_a_grid(tmp_path, monkeypatch):
    (tmp_path / "grid.toml").write_text(SMALL_TOML)
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "leakgrid", "check", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--baseline" in done.stdout
    assert not {"torch", "pandas", "scipy"} & set(done.stderr.split())


def test_list_shows_every_component_and_suite(cli):
    status, printed = cli("list")
    names = {*SUITES, *(name for catalog in (MODELS, DATA, DEFENSES, ATTACKS) for name in catalog.entries)}
    assert status == 0
    assert names <= set(printed.split())
    assert "decimals = 2" in printed


def test_report_rebuilds_what_run_wrote(tmp_path, cli):
    assert cli("run", "grid.toml")[0] == 0
    files = [tmp_path / "leakgrid-out" / name for name in ("results.csv", "leaderboard.md", "report.html")]
    written = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    assert cli("report", "leakgrid-out")[0] == 0
    assert [file.read_bytes() for file in files] == written


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "quickstar"], "nearest: quickstart"),
        (["run", "absent.toml"], "absent.toml"),
        (["run", "grid.toml", "--device", "gpu"], "auto, cpu or cuda"),
        (["run", "grid.toml", "--device", "cuda"], "no GPU"),
        (["run", "grid.toml", "--device", "cuda", "--dry-run"], "no GPU"),
        (["run", "grid.toml", "--device", "cuda", "--workers", "2"], "no GPU"),
        (["run", "grid.toml", "--out", "grid.toml"], "results folder"),
        (["run", "grid.toml", "--data-dir", "grid.toml"], "is a file"),
        (["report", "."], "holds no results"),
    ],
)
def test_bad_arguments_exit_2_and_write_nothing(arguments, named, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, printed = cli(*arguments)
    assert (status, named in printed) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["grid.toml"]


def test_the_version_is_shown(cli):
    assert cli("--version") == (0, f"leakgrid {version('leakgrid')}\n")
