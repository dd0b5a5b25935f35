"""Both error rates of `leakgrid check`, measured on the grid beside this file.

    python results/ci/error_rates.py RESULTS_FOLDER

Every cell runs on twenty seeds that the baseline does not use, as it is and weakened. Each trial draws a
baseline and a new run from these, with no seed in common, and asks for the gate's verdict.
"""

import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid
from leakgrid.core.cell import Cell
from leakgrid.core.record import Record
from leakgrid.games.registry import GAMES
from leakgrid.gate.regression import regression_cases

GRID = read_grid(Path(__file__).with_name("grid.toml"))
SEEDS, TRIALS = range(100, 120), 2000
WEAKENED = {
    "gamin-shared": {"queries": 800},
    "probe": {"queries": 1600},
    "mi-face": {"smoothing": 0.0},
    "lira": {"alter": False},
    "rmia": {"references": 2},
    "exposure": {"guesses": 1},
}


def run(cells: list[Cell]) -> list[Record]:
    grid = replace(GRID, cells=[replace(cell, seed=seed) for seed in SEEDS for cell in cells])
    return Engine(Path(sys.argv[1]), device="cpu").execute(grid, publish=False)[0].records


def rates(before: list[Record], now: list[Record]) -> str:
    draws, count, verdicts = random.Random(0), len({cell.seed for cell in GRID.cells}), Counter()
    for _ in range(TRIALS):
        seeds = draws.sample(SEEDS, 2 * count)
        old, new = [r for r in before if r.seed in seeds[:count]], [r for r in now if r.seed in seeds[count:]]
        outcomes = {case.outcome for case in regression_cases(new, old, "both")}
        verdicts[next(outcome for outcome in ("fail", "inconclusive", "pass") if outcome in outcomes)] += 1
    return " | ".join(f"{verdicts[outcome] / TRIALS:.1%}" for outcome in ("pass", "inconclusive", "fail"))


def main() -> None:
    cells = [cell for cell in GRID.cells if cell.seed == 0]
    unchanged = run(cells)
    print("| Change | Mean figure | Pass | Inconclusive | Fail |\n|---|---|---|---|---|")
    print(f"| none | | {rates(unchanged, unchanged)} |")
    for cell in (cell for cell in cells if cell.attack.name in WEAKENED):
        change, label = WEAKENED[cell.attack.name], cell.attack.label
        # Under the old label, as if the attack's code had changed.
        weaker = run([replace(cell, attack=cell.attack.model_copy(update=change))])
        weaker = [record.model_copy(update={"attack": label}) for record in weaker]
        strong, others = ([r for r in unchanged if (r.attack == label) == same] for same in (True, False))
        metric = (
            "extracted" if cell.attack.name == "exposure" else GAMES[cell.attack.game].question.metric.column
        )
        old, new = (fmean(record.metrics[metric] for record in side) for side in (strong, weaker))
        ((setting, value),) = change.items()
        figures = f"{metric} {old:.3f} to {new:.3f}"
        print(
            f"| `{cell.attack.name}`, {setting} = {value} | {figures} | {rates(unchanged, others + weaker)} |"
        )


if __name__ == "__main__":
    main()
