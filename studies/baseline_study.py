"""How often `leakgrid check --baseline` passes, doubts or fails, with and without a change in leakage.

    python studies/baseline_study.py RESULTS_FOLDER

One model is trained and attacked on twenty seeds, as it is and after each change. A trial draws the seeds
of a baseline and of a new run, and asks for the verdict of `--fail-on both`.
"""

import random
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid
from leakgrid.core.record import Record
from leakgrid.gate.baseline import regression_cases

SEEDS, TRIALS = range(100, 120), 1000
DATA = {"name": "mnist-sample", "private_rows": 1000}
TARGET = {"model": "soft", "data": DATA, "epochs": 4, "batch_size": 64, "learning_rate": 0.01}
ATTACK = {"name": "lira", "references": 4}
CHANGES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "None": ({}, {}),
    "Batches of 63 rows, not 64": ({"batch_size": 63}, {}),
    "6 epochs, not 4": ({"epochs": 6}, {}),
    "10 epochs": ({"epochs": 10}, {}),
    "20 epochs": ({"epochs": 20}, {}),
    "LiRA with `alter = false`": ({}, {"alter": False}),
}
DRAWS = [(3, True), (5, True), (3, False), (5, False)]
"""How many seeds a run has, and whether they are the baseline's."""


def run(out: Path, target: dict[str, Any], attack: dict[str, Any]) -> list[Record]:
    """Under fixed labels, as if the code had changed and not the grid."""
    grid = read_grid({"seeds": list(SEEDS), "targets": [TARGET | target], "attacks": [ATTACK | attack]})
    records = Engine(out, device="cpu").execute(grid, publish=False)[0].records
    return [record.model_copy(update={"target": "soft", "attack": "lira"}) for record in records]


def rates(before: list[Record], now: list[Record], count: int, shared: bool) -> str:
    draws, verdicts = random.Random(0), Counter[str]()
    for _ in range(TRIALS):
        seeds = draws.sample(SEEDS, 2 * count)
        old = [record for record in before if record.seed in seeds[:count]]
        new = [record for record in now if record.seed in (seeds[:count] if shared else seeds[count:])]
        outcomes = {case.outcome for case in regression_cases(new, old, "both")}
        verdicts[next(outcome for outcome in ("fail", "inconclusive", "pass") if outcome in outcomes)] += 1
    return " / ".join(f"{100 * verdicts[each] / TRIALS:.1f}" for each in ("pass", "inconclusive", "fail"))


def main() -> None:
    runs = {name: run(Path(sys.argv[1]), *change) for name, change in CHANGES.items()}
    header = ["Change", "AUC", *(f"{count} {'shared' if shared else 'new'} seeds" for count, shared in DRAWS)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name, records in runs.items():
        auc = fmean(float(record.metrics["auc"]) for record in records)
        print(f"| {name} | {auc:.3f} | {' | '.join(rates(runs['None'], records, *each) for each in DRAWS)} |")


if __name__ == "__main__":
    main()
