"""The commands that run and show grids."""

from pathlib import Path
from typing import Annotated

import typer

from leakgrid.cli.common import (
    AcceptLossOnly,
    DataDir,
    Device,
    Max,
    Out,
    Scheduler,
    Workers,
    conclude,
    importing,
    typed,
)


def run(
    grid: Annotated[str, typer.Argument(help="A suite's name or a grid file.")] = "quickstart",
    out: Out = Path("leakgrid-out"),
    data_dir: DataDir = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    ceilings: Max = None,
    accept_loss_only: AcceptLossOnly = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the grid and show the plan.")] = False,
) -> None:
    """Train, defend and attack every cell of a grid. Running it again resumes."""
    with importing():
        from leakgrid.benchmark.api import Engine
        from leakgrid.benchmark.grid import read_grid
        from leakgrid.reports.blocks import Row, Table
        from leakgrid.reports.render import print_tables

    read = read_grid(grid).with_ceilings(ceilings or [])
    engine = Engine(out, data_dir, device, workers, scheduler, accept_loss_only, command=typed())
    if dry_run:
        plan = engine.preview(read)
        rows = [Row([str(value) for value in row]) for row in plan.itertuples(index=False)]
        print_tables([Table("Plan", "", [column.capitalize() for column in plan.columns], rows)])
        cached = (plan.state == "cached").sum()
        typer.echo(f"{len(plan):,} cells, {cached:,} cached; at most {plan.queries.sum():,} queries in all.")
        return
    conclude(*engine.execute(read))


def list_components() -> None:
    """Show the models, data sets, defenses, attacks and suites, with their settings."""
    from leakgrid.benchmark.listing import listing
    from leakgrid.reports.render import print_tables

    print_tables(listing())


def report(
    folder: Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")],
    share: Annotated[
        bool,
        typer.Option("--share", help="Write DIR/report-shared.html, with no rows, texts, names or paths."),
    ] = False,
) -> None:
    """Write a results folder's tables, leaderboard and report again."""
    from leakgrid.benchmark.publishing import republish
    from leakgrid.benchmark.sharing import share_report
    from leakgrid.cli.summary import summarise

    if share:
        typer.echo(f"Report to share: {share_report(folder)}")
        typer.echo("Send only that file. The rest of the folder is as private as the data.")
    else:
        summarise(*republish(folder))
