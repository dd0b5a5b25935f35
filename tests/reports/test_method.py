"""The method section's grid and command must repeat the run."""

import re
import tomllib

import pytest

from leakgrid.benchmark.grid import SUITES, read_grid
from leakgrid.core.record import Record
from leakgrid.reports.method import grid_text
from tests.harness import SMALL_TOML, outcome, small_grid

OFFLINE = [name for name, path in SUITES.items() if "huggingface" not in path.read_text("utf-8")]
CHAINED = small_grid(
    defenses=["rounding", {"name": "dp-sgd", "then": ["top-k", "rounding"]}], max={"auc": 0.6}
)


@pytest.mark.parametrize("source", [*OFFLINE, CHAINED], ids=[*OFFLINE, "chained"])
def test_the_grid_gives_the_same_cells(source):
    grid = read_grid(source)
    cells = [cell for cell in grid.cells if "data" in cell.settings()]
    records = [
        Record(
            target="", defense="", attack="", game="", status="ok", seed=cell.seed, settings=cell.settings()
        )
        for cell in cells
    ]
    again = read_grid(tomllib.loads(grid_text(records, grid.ceilings, grid.floors)))
    assert {c.label: c.settings() for c in again.cells} == {c.label: c.settings() for c in cells}
    assert again.ceilings == grid.ceilings


def test_a_run_is_repeated_from_its_report_alone(tmp_path, monkeypatch, cli, tables_only):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my grid.toml").write_text(f'seeds = [4]\ndefenses = ["noise"]\n{SMALL_TOML}')
    cli("run", "my grid.toml", "--out", "first")
    method = (tmp_path / "first/leaderboard.md").read_text().partition("## Method")[2]
    command, grid = re.findall(r"<pre>\n(.*?)\n</pre>", method, re.S)
    assert command == "leakgrid run 'my grid.toml' --out first"
    (tmp_path / "grid.toml").write_text(grid)
    cli("run", "grid.toml", "--out", "second")
    assert outcome(tmp_path / "second") == outcome(tmp_path / "first")
