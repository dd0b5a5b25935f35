"""The library's side of `leakgrid check`."""

from pathlib import Path

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import Grid
from leakgrid.gate.advice import Step, baseline_step, ceiling_steps, crash_steps
from leakgrid.gate.baseline import FailOn, crash_cases, read_baseline, regression_cases
from leakgrid.gate.junit import Case, ceiling_cases
from leakgrid.reports.overruling import overrule_pass
from leakgrid.utils.errors import InputError


def check(
    grid: Grid, engine: Engine, baseline: Path | None, fail_on: FailOn, *, publish: bool
) -> tuple[list[Case], list[Step]]:
    """Run the grid from nothing, and judge it against the baseline and against its ceilings and floors."""
    if baseline is None and not (grid.ceilings or grid.floors):
        remedy = "give --baseline, a ceiling with --max or [max], or a floor with --min"
        raise InputError(f"there is nothing to check against: {remedy}")
    if (out := engine.out).is_dir() and any(out.iterdir()):
        raise InputError(f"{out} must be new or empty, so that no stored stage can hide a change in code")
    if baseline:
        engine.check_outputs([baseline / "results.csv" if baseline.is_dir() else baseline])
    before = read_baseline(baseline) if baseline else []
    if grid.only_compared:  # The other defenses were left out on purpose.
        before = [record for record in before if record.defense in {cell.names[1] for cell in grid.cells}]
    if other := {record.protocol for record in before} - {"", grid.protocol}:
        raise InputError(
            f"the baseline follows the protocol {min(other)}, and this grid {grid.protocol or 'none'}"
        )
    results, verdict = engine.execute(grid, publish=publish)
    cells = regression_cases(results.records, before, fail_on) if baseline else crash_cases(results.records)
    steps = ceiling_steps(results, verdict) + crash_steps(results)
    if baseline and any(case.outcome != "pass" for case in cells):
        steps.append(baseline_step(results, baseline))
    if unmet := {case.outcome for case in cells} - {"pass"}:  # The report knows only of the ceilings.
        outcome = "fail" if "fail" in unmet else "inconclusive"
        overrule_pass(engine.out, outcome, "These results did not pass the check, whose output says why.")
    return [*cells, *ceiling_cases(verdict)], steps
