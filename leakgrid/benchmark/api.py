"""Run a grid: the library's side of `leakgrid run`."""

import logging
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from leakgrid.benchmark.executor import Executor
from leakgrid.benchmark.grid import Grid, GridSource, read_grid
from leakgrid.benchmark.planning import PlannedCell, plan_cells
from leakgrid.benchmark.recording import record_of
from leakgrid.benchmark.runner import missing_stages, run_stages
from leakgrid.benchmark.shelf import DataShelf
from leakgrid.benchmark.store import Store
from leakgrid.core.errors import InputError
from leakgrid.reports.ceilings import Verdict
from leakgrid.reports.gate import Gate, publish_judged
from leakgrid.reports.results import Results

DEFAULT_OUT = "leakgrid-out"
SLOW_SECONDS = 3600

log = logging.getLogger(__name__)


def run(
    grid: GridSource = "quickstart",
    *,
    out: str | Path = DEFAULT_OUT,
    data_dir: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    accept_loss_only: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Run a suite, a grid file or a grid given as a dictionary, and give the rows of `results.csv`.

    Stages already in `out` are not redone. A cell that fails gets the status "failed" and the others go on;
    bad input raises `InputError` before any training. A dry run gives the plan instead, and writes nothing.
    If the grid has ceilings, `attrs["verdict"]` of the result is "pass", "fail" or "inconclusive".
    """
    grid_run = GridRun(read_grid(grid), Path(out), data_dir, device, workers, scheduler, accept_loss_only)
    if dry_run:
        return grid_run.preview()
    results, verdict = grid_run.execute()
    frame = results.frame()
    if verdict.findings:
        frame.attrs["verdict"] = verdict.outcome
    return frame


def republish(folder: Path) -> tuple[Results, Verdict]:
    """Write a results folder's tables and reports again, from its records."""
    Results.read(folder)  # Before the lock, which would make a store in a folder that holds no results.
    with Store(folder).locked():
        results = Results.read(folder)
        return results, publish_judged(results, Gate.read(folder))


@dataclass(frozen=True)
class GridRun:
    grid: Grid
    out: Path
    data_dir: str | Path | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    accept_loss_only: bool = False

    def preview(self) -> pd.DataFrame:
        """One row per cell and seed: its query budget, and how much of it is stored already."""
        store = Store(self.out)
        with closing(self._executor()) as executor:
            cells = self._plan(store, executor)
        rows = []
        for planned in cells:
            stored = [stage.key in store for stage in planned.all_stages()]
            progress = "cached" if all(stored) else f"to run: {stored.count(False)} of {len(stored)} stages"
            cell = planned.cell
            state = f"not applicable: {planned.objection}" if planned.objection else progress
            rows.append(
                (cell.target.label, cell.defense_label, cell.attack.label, cell.seed, planned.budget, state)
            )
        return pd.DataFrame(rows, columns=["target", "defense", "attack", "seed", "queries", "state"])

    def execute(self, *, publish: bool = True) -> tuple[Results, Verdict]:
        store = Store(self.out)
        with closing(self._executor()) as executor:
            planned = self._plan(store, executor)
            with store.locked():
                failures = run_stages(planned, store, executor)
                records = [record_of(cell, store, failures) for cell in planned]
                results = Results(self.out, self.grid.name, records)
                gate = Gate(ceilings=self.grid.ceilings, accept_loss_only=self.accept_loss_only)
                return results, publish_judged(results, gate) if publish else gate.judge(results)

    def _shelf(self) -> DataShelf:
        import pooch

        if self.data_dir is not None and Path(self.data_dir).is_file():
            raise InputError(f"the data folder {self.data_dir} is a file")
        return DataShelf(
            Path(self.data_dir or os.environ.get("LEAKGRID_DATA_DIR") or pooch.os_cache("leakgrid"))
        )

    def _plan(self, store: Store, executor: Executor) -> list[PlannedCell]:
        device = executor.device
        planned = plan_cells(self.grid.cells, self._shelf(), device)
        attacks = [cell for stage, cell in missing_stages(planned, store).values() if stage.kind == "attack"]
        seconds = sum(cell.cpu_seconds for cell in attacks)
        if device.type == "cpu" and seconds > SLOW_SECONDS:
            log.warning(
                "These attacks will take about %.1f hours on two CPU cores. "
                "A GPU, fewer queries or gamin-shared would be far quicker.",
                seconds / 3600,
            )
        return planned

    def _executor(self) -> Executor:
        if self.workers is None and self.scheduler is None:
            return Executor(self.device)
        from leakgrid.benchmark.cluster import Cluster

        return Cluster(self.workers, self.scheduler, self.device)
