"""The library's side of `leakgrid check`."""

from collections.abc import Sequence
from pathlib import Path

from leakgrid.benchmark.api import GridRun
from leakgrid.benchmark.baseline import read_baseline
from leakgrid.core.errors import InputError
from leakgrid.core.record import Record
from leakgrid.reports.junit import Case, ceiling_cases
from leakgrid.reports.regression import FailOn, regression_cases


def check(run: GridRun, baseline: Path | None, fail_on: FailOn, *, publish: bool) -> list[Case]:
    """Run the grid from nothing, and judge it against the baseline and against its ceilings."""
    if baseline is None and not run.grid.ceilings:
        raise InputError(
            "there is nothing to check against: give --baseline, or a ceiling with --max or [max]"
        )
    if run.out.is_dir() and any(run.out.iterdir()):
        raise InputError(f"{run.out} must be new or empty, so that no stored stage can hide a change in code")
    before = read_baseline(baseline) if baseline else None
    results, verdict = run.execute(publish=publish)
    cells = (
        _failures(results.records) if before is None else regression_cases(results.records, before, fail_on)
    )
    return [*cells, *ceiling_cases(verdict)]


def _failures(records: Sequence[Record]) -> list[Case]:
    return [
        Case(
            f"{r.target}, {r.defense}", f"{r.attack}: seed {r.seed}", "fail", f"it did not finish: {r.reason}"
        )
        for r in records
        if r.status == "failed"
    ]
