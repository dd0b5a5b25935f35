"""The baseline in results/ci holds every family of attack to its strength, and notices when one weakens."""

import shutil
from dataclasses import replace

import pytest

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.catalog import ATTACKS
from leakgrid.benchmark.checking import check
from leakgrid.benchmark.grid import read_grid
from leakgrid.games.registry import GAMES, game_of
from leakgrid.gate.baseline import read_baseline, regression_cases
from tests.harness import ROOT

pytestmark = pytest.mark.slow
CI = ROOT / "results" / "ci"


def half_mixed_up(rows):
    rows = rows.clone()
    rows[::2] = rows[::2].roll(1, 0)
    return rows


def mixed_up_pictures(inverted):
    return replace(inverted, snapshots={at: half_mixed_up(drawn) for at, drawn in inverted.snapshots.items()})


def mixed_up_copies(copies):
    return {at: lambda rows, copy=copy: half_mixed_up(copy(rows)) for at, copy in copies.items()}


WEAKENED = {
    "mi-face": ("invert", mixed_up_pictures),
    "knockoff": ("extract", mixed_up_copies),
    "exposure": ("run", lambda searches: {name: guesses[-1:] for name, guesses in searches.items()}),
    "verbatim": ("stretches", lambda stretches: [range(1, stretches[-1].stop)]),
    "csmia": ("infer", half_mixed_up),
    **dict.fromkeys(["loss", "lira", "one-run", "min-k", "error-zone", "combined"], ("score", half_mixed_up)),
}
"""For one attack of each family, its method and how what that returns is spoilt."""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("strength") / "out", device="cpu")
    return engine, check(read_grid(CI / "grid.toml"), engine, CI / "results.csv", "both", publish=False)[0]


def test_the_attacks_are_as_strong_as_they_were(checked):
    assert [case for case in checked[1] if case.outcome != "pass"] == []


def test_every_game_that_a_grid_can_play_is_guarded():
    guarded = {game_of(c.attack) for c in read_grid(CI / "grid.toml").cells if c.attack.name in WEAKENED}
    assert {name for name, game in GAMES.items() if game not in guarded} == {"dp-training"}


@pytest.mark.parametrize("name", WEAKENED)
def test_a_weakened_attack_is_caught(checked, monkeypatch, name):
    engine, grid, (method, spoil) = checked[0], read_grid(CI / "grid.toml"), WEAKENED[name]
    sound = getattr(ATTACKS[name], method)
    monkeypatch.setattr(ATTACKS[name], method, lambda *arguments: spoil(sound(*arguments)))
    for stage in (*engine.out.glob("store/attack-*"), *engine.out.glob("store/score-*")):
        shutil.rmtree(stage)  # The trained models are kept.
    grid = replace(grid, cells=[cell for cell in grid.cells if cell.attack.name == name])
    records = [record for record in engine.execute(grid, publish=False)[0].records if not record.added]
    cells = {record.cell for record in records}
    cases = regression_cases(
        records, [r for r in read_baseline(CI / "results.csv") if r.cell in cells], "weaker"
    )
    caught = {
        (case.group, case.name.partition(":")[0])
        for case in cases
        if "became weaker" in case.message and case.outcome != "pass"
    }
    assert len(caught) == len(cells), cases
