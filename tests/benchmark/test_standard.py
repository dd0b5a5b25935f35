"""The published standard is what today's code gives. A change that moves it needs a new version."""

import json
import tomllib

import pandas as pd
import pytest

import leakgrid
from leakgrid.benchmark.grid import SUITES, read_grid
from leakgrid.benchmark.protocol import PUBLISHED
from tests.harness import ROOT
from tests.language_models import downloads

TRACKS = [name for name in SUITES if name.startswith("standard-")]
RAISE_THE_VERSION = "this moves the standard: raise its protocol's version, and publish the tracks again"


@pytest.fixture(params=TRACKS)
def track(request):
    if request.param == "standard-cifar" and not downloads("facebook/dinov2-small"):
        pytest.skip("the backbone cannot be downloaded")
    return request.param


def published(track):
    return pd.read_csv(ROOT / "results" / track / "scorecard.csv").set_index("defense")


def holds(now, then):
    """A setting that was added since then changes nothing at its default."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items() if key != "revision")
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


def test_the_published_rows_are_of_todays_protocol_and_settings(track):
    grid, folder = read_grid(track), ROOT / "results" / track
    assert (PUBLISHED / f"{track}.csv").read_bytes() == (folder / "scorecard.csv").read_bytes()
    assert set(published(track).protocol) == {grid.protocol}, RAISE_THE_VERSION
    assert set(published(track).index) == {cell.names[1] for cell in grid.cells}
    settings = json.loads((folder / "settings.json").read_bytes())
    assert all(holds(cell.settings(), settings[name]) for cell in grid.cells for name in cell.names), (
        RAISE_THE_VERSION
    )


def test_a_track_tells_defenses_apart(track):
    rows = published(track)
    column, leaky, chance = (
        ("exposure", 5, 2) if track == "standard-text" else ("worst_tpr_at_1pct", 0.2, 0.03)
    )
    assert rows[f"{column}_low"]["none"] > leaky
    assert rows[column]["untrained"] < chance


def test_a_track_has_the_settings_that_its_tuning_chose(track):
    tried = pd.read_csv(ROOT / "results" / "tuning" / f"{track}.csv")
    listed = set(tomllib.loads(SUITES[track].read_text("utf-8"))["defenses"])
    assert listed - {"none", "untrained", "labels-only", "memguard"} == set(tried.defense[tried.chosen])


def test_the_strength_of_every_attack_of_the_standard_is_guarded():
    def attacks(grid):
        return {
            (cell.attack.name, getattr(cell.attack, "worst_case", None)) for cell in read_grid(grid).cells
        }

    used = set().union(*(attacks(track) for track in TRACKS if track != "standard-cifar"))
    assert used <= attacks(ROOT / "results" / "ci" / "grid.toml")


@pytest.mark.slow
def test_a_part_of_the_table_gives_its_published_figures_again(data_dir, tmp_path, unreported):
    grid = tomllib.loads(SUITES["standard-table"].read_text("utf-8"))
    grid |= {"defenses": ["none", "rounding(decimals=1)"]}
    cell = ["defense", "attack", "seed"]
    now = leakgrid.run(grid, out=tmp_path, data_dir=data_dir, device="cpu").set_index(cell)
    then = pd.read_csv(ROOT / "results" / "standard-table" / "results.csv").set_index(cell).loc[now.index]
    # Another processor's rounding moves a figure by about as much as these.
    tolerances = {
        "accuracy": 0.02,
        "auc": 0.01,
        "worst_auc": 0.02,
        "copy_accuracy": 0.03,
        "attribute_advantage": 0.02,
    }
    for column, tolerance in tolerances.items():
        assert (now[column] - then[column]).abs().max() <= tolerance, f"{column}: {RAISE_THE_VERSION}"
