"""The commands that judge results: against a baseline, or against each other."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from leakgrid.cli.common import (
    STATUS,
    AcceptLossOnly,
    DataDir,
    Device,
    Junit,
    Max,
    Scheduler,
    Workers,
    typed,
)
from leakgrid.utils.errors import InputError


def check(
    grid: Annotated[str, typer.Argument(help="A suite's name or a grid file.")],
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier run's results.csv.", metavar="FILE")
    ] = None,
    fail_on: Annotated[
        Literal["weaker", "leakier", "both"],
        typer.Option(help="Fail when an attack became weaker, when a model leaks more, or on both."),
    ] = "both",
    ceilings: Max = None,
    accept_loss_only: AcceptLossOnly = False,
    junit: Junit = None,
    out: Annotated[
        Path | None, typer.Option(help="Keep the results in this new folder.", metavar="DIR")
    ] = None,
    data_dir: DataDir = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Rerun a grid in a fresh store, and judge it against a baseline and its ceilings."""
    from leakgrid.benchmark import checking
    from leakgrid.benchmark.api import Engine
    from leakgrid.benchmark.grid import read_grid
    from leakgrid.cli.summary import print_steps
    from leakgrid.gate.junit import write_junit
    from leakgrid.reports.blocks import Row, Table, Tone
    from leakgrid.reports.render import print_tables

    read = read_grid(grid).with_ceilings(ceilings or [])
    with TemporaryDirectory(prefix="leakgrid-") as scratch:
        folder = out or Path(scratch)
        engine = Engine(folder, data_dir, device, workers, scheduler, accept_loss_only, junit, typed())
        cases, steps = checking.check(read, engine, baseline, fail_on, publish=out is not None)
    tones: dict[str, Tone] = {"fail": "bad", "inconclusive": "unsure", "pass": "good"}
    rows = [Row([case.outcome, case.group, case.name, case.message], tones[case.outcome]) for case in cases]
    print_tables([Table("Check", "", ["Verdict", "Model", "Check", "Why"], rows)])
    outcome = next(outcome for outcome in tones if any(case.outcome == outcome for case in cases))
    print_steps(steps)
    typer.echo(f"Verdict: {outcome}")
    if junit:
        write_junit(junit, f"leakgrid check {read.name}", cases)
    raise typer.Exit(STATUS[outcome])


def compare(
    folder: Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")],
    other: Annotated[Path | None, typer.Argument(help="A second one.", metavar="[DIR]")] = None,
) -> None:
    """Compare the defenses within a run, or two runs: seed by seed, and audits row by row."""
    from leakgrid.benchmark.publishing import read_results
    from leakgrid.reports.comparison import compare_defenses, compare_runs
    from leakgrid.reports.render import print_tables

    first = read_results(folder)
    tables = (
        compare_runs(first.located(), read_results(other).located(), first.questions)
        if other
        else compare_defenses(first.located(), first.questions)
    )
    if not tables:
        raise InputError(
            "there is nothing to compare: no target was attacked under two defenses, or in two runs"
        )
    print_tables(tables)
