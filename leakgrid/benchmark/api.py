"""Run a grid: the library's side of `leakgrid run`, and the engine of an audit too."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from leakgrid.benchmark.entries import with_entries
from leakgrid.benchmark.executor import Executor
from leakgrid.benchmark.grid import Grid, GridSource, read_grid
from leakgrid.benchmark.loading import Loader
from leakgrid.benchmark.planning import PlannedCell, plan_cells, with_companions
from leakgrid.benchmark.protocol import with_published
from leakgrid.benchmark.publishing import WRITTEN, private_unless_published, publish_judged
from leakgrid.benchmark.runner import missing_stages, run_cells
from leakgrid.benchmark.store import Store
from leakgrid.core.cell import Cell
from leakgrid.core.record import AS_GIVEN, Record
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate.ceilings import Gate, Verdict
from leakgrid.gate.grid_terms import for_a_grid
from leakgrid.reports.commands import without_addresses
from leakgrid.reports.folder import DEFAULT_OUT
from leakgrid.reports.overruling import overrule_pass
from leakgrid.reports.results import Results
from leakgrid.targets.given.loaded_language import requests_at_least
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError

SLOW_SECONDS = 3600
SLOW = (
    "These attacks will take about %.1f hours on two CPU cores. "
    "A GPU, fewer queries or gamin-shared would be far quicker."
)

log = logging.getLogger(__name__)


def run(
    grid: GridSource = "quickstart",
    *,
    out: str | Path = DEFAULT_OUT,
    data_dir: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    defenses: Sequence[str] = (),
    attacks: Sequence[str] = (),
    accept_loss_only: bool = False,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Train, defend and attack every cell of a grid. A cell that fails is recorded, and the others go on.

    Args:
        grid: A suite's name, a TOML file's path, or the same content as a dictionary.
        out: The results folder. Stages that it holds already are not done again.
        data_dir: Holds one folder per data set.
        device: "cpu", "cuda", or "auto", which takes a GPU when there is one.
        workers: Start this many local workers.
        scheduler: Join the Dask cluster at this address.
        defenses: Run only these, beside the undefended model and the untrained control.
        attacks: Run these too, at the budget of the grid's own.
        accept_loss_only: Let a ceiling pass on attacks that cannot clear a model.
        dry_run: Give the plan instead, and write nothing.

    Returns:
        The rows of `results.csv`. If the grid has ceilings or floors, `attrs["verdict"]` is "pass", "fail" or
        "inconclusive". If it sweeps a model's settings, `attrs["chosen"]` has, by the model's name, the
        setting that was chosen and confirmed, and any defense that it needs.

    Raises:
        InputError: For bad input, before any training.

    >>> grid = {"targets": {"model": "soft", "data": "mnist-sample"}, "attacks": "loss"}
    >>> run(grid, dry_run=True).queries.item()
    10000
    """
    engine = Engine(Path(out), data_dir, device, workers, scheduler, accept_loss_only)
    if not dry_run:
        overrule_pass(engine.out)
    read = with_entries(read_grid(grid), defenses, attacks)
    return engine.preview(read) if dry_run else judged_frame(*engine.execute(read))


def judged_frame(results: Results, verdict: Verdict) -> pd.DataFrame:
    frame = results.frame()
    if verdict.findings:
        frame.attrs["verdict"] = verdict.outcome
    if verdict.sweeps:
        frame.attrs["chosen"] = {s.name: s.chosen.name for s in verdict.sweeps if s.chosen and s.is_confirmed}
    return frame


@dataclass(frozen=True)
class Engine:
    out: Path
    data_dir: str | Path | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    accept_loss_only: bool = False
    junit: Path | None = None
    """Where the caller will write the verdicts."""
    command: tuple[str, ...] = ()
    """The command line's arguments, for the report."""

    def preview(self, grid: Grid) -> pd.DataFrame:
        """One row per cell and seed: its query budget, and how much of it is stored already."""
        with self._opened(reuse_answers=not grid.ceilings) as (loader, executor):
            cells = with_companions(grid.cells, grid.ceilings)
            unasked = [(cell, _rows_to_pay_for(cell, loader)) for cell in cells]
            planned = iter(self._plan([cell for cell, rows in unasked if not rows], loader, executor))
            store, rows = Store(self.out), []
            for cell, queries in unasked:
                state = "to run: the model must be asked first"
                if not queries:
                    queries, state = _progress(next(planned), store)
                rows.append((*cell.names, cell.seed, queries, state))
        return pd.DataFrame(rows, columns=["target", "defense", "attack", "seed", "queries", "state"])

    def execute(self, grid: Grid, *, publish: bool = True) -> tuple[Results, Verdict]:
        self.check_outputs(grid.files)
        with self.started(grid.cells, grid.ceilings) as (loader, executor):
            return self.finish(grid, loader, executor, publish=publish)

    @contextmanager
    def started(self, cells: Sequence[Cell], ceilings: Collection[str]) -> Iterator[tuple[Loader, Executor]]:
        """The folder is closed first, since planning already stores a server's answers."""
        data = [cell.target.all_settings().get("data", {}) for cell in cells] or [{}]
        with private_unless_published(self.out, data), self._opened(reuse_answers=not ceilings) as loaded:
            yield loaded

    @contextmanager
    def _opened(self, *, reuse_answers: bool) -> Iterator[tuple[Loader, Executor]]:
        with (
            closing(self._executor()) as executor,
            Loader(self.data_dir, Store(self.out).folder, executor.asked, reuse_answers) as loader,
        ):
            yield loader, executor

    def finish(
        self, grid: Grid, loader: Loader, executor: Executor, *, publish: bool = True
    ) -> tuple[Results, Verdict]:
        store = Store(self.out)
        limits = {"ceilings": grid.ceilings, "floors": grid.floors, "only_compared": grid.only_compared}
        gate = Gate.model_validate(limits | {"accept_loss_only": self.accept_loss_only})
        planned = self._plan(with_companions(grid.cells, grid.ceilings), loader, executor)
        with store.locked():
            overrule_pass(self.out)  # The run that held the lock may have left one.
            if self.junit:
                self.junit.unlink(missing_ok=True)
            records = run_cells(planned, store, executor)
            if again := _confirmations(planned, gate.judge(records)):
                records += run_cells(self._plan(again, loader, executor), store, executor)
            command = without_addresses(self.command)
            records = [_stamped(record, grid) for record in records]
            results = with_published(Results(self.out, grid.name, records, QUESTIONS, command, grid.is_audit))
            return results, publish_judged(results, gate) if publish else gate.judge(results.records)

    def check_outputs(self, inputs: Iterable[Path]) -> None:
        """Before the work, so that none is lost."""
        for path in (self.out, *self.out.parents):
            if path.exists() and not path.is_dir():
                raise InputError(f"{self.out} cannot be used as the results folder: {path} is a file")
        read, written = {path.resolve() for path in inputs}, {(self.out / name).resolve() for name in WRITTEN}
        if both := read & written:
            raise InputError(f"{min(both)} would be overwritten by the results; give another --out")
        if self.junit and self.junit.resolve() in read | written:
            raise InputError(f"--junit would overwrite {self.junit}, which this command reads or writes")

    def _plan(self, cells: list[Cell], loader: Loader, executor: Executor) -> list[PlannedCell]:
        with executor.precision():
            planned = plan_cells(cells, loader, executor.device)
        if executor.device.type == "cpu" and sum(cell.cpu_seconds for cell in planned) > SLOW_SECONDS:
            missing = missing_stages(planned, Store(self.out)).values()
            seconds = sum(cell.cpu_seconds for stage, cell in missing if stage.kind == "attack")
            if seconds > SLOW_SECONDS:
                log.warning(SLOW, seconds / 3600)
        return planned

    def _executor(self) -> Executor:
        if self.workers is None and self.scheduler is None:
            return Executor(self.device)
        from leakgrid.benchmark.cluster import Cluster

        return Cluster(self.workers, self.scheduler, self.device)


def _stamped(record: Record, grid: Grid) -> Record:
    record = record if grid.is_audit or record.defense == AS_GIVEN else for_a_grid(record)
    return record.model_copy(update={"protocol": grid.protocol, "entered": record.attack in grid.entered})


def _confirmations(planned: list[PlannedCell], verdict: Verdict) -> list[Cell]:
    """A setting that was picked for passing may have been lucky, so it is trained and attacked again."""
    chosen = {sweep.chosen.model for sweep in verdict.sweeps if sweep.chosen}
    again = []
    for cell in (each.cell for each in planned):
        if cell.names[:2] in chosen and isinstance(cell.target, Given):
            fresh = cell.target.on_a_fresh_split()
            again.append(replace(cell, target=fresh, shown_as=(fresh.label, *cell.names[1:])))
    return again


def _rows_to_pay_for(cell: Cell, loader: Loader) -> int:
    """A dry run sends nothing to a server or a callable, though their stages follow from their answers."""
    if not isinstance(cell.target, Given):
        return 0
    if cell.target.language:  # Opening it would probe a server.
        return requests_at_least(cell.target)
    loaded = loader.loaded(cell.target, cell.seed)
    if not (loaded.model and loaded.all_rows) or loaded.model.free:
        return 0
    rows = len(loaded.all_rows)
    return min(loaded.queries.meter.budget, rows + cell.attack.made_up_rows(rows))


def _progress(planned: PlannedCell, store: Store) -> tuple[int, str]:
    if planned.why_not_applicable:
        return 0, f"not applicable: {planned.why_not_applicable}"
    lacking = [stage.key not in store for stage in planned.all_stages()]
    return planned.budget, f"to run: {sum(lacking)} of {len(lacking)} stages" if any(lacking) else "cached"
