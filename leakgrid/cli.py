"""The command line: parse, call the library, print. Heavy imports wait, so that --help is instant."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakgrid.core.errors import InputError

if TYPE_CHECKING:
    from leakgrid.reports.results import Results

FAILED, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Audit models for privacy leaks. Exit status: 0 fine, 1 failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR")]
DataDir = Annotated[Path | None, typer.Option(help="Holds one folder per data set.", metavar="DIR")]
Device = Annotated[str, typer.Option(help="auto takes a GPU when there is one.", metavar="auto|cpu|cuda")]


@app.command()
def run(
    grid: Annotated[str, typer.Argument(help="A suite's name or a grid file.")] = "quickstart",
    out: Out = Path("leakgrid-out"),
    data_dir: DataDir = None,
    device: Device = "auto",
    workers: Annotated[int | None, typer.Option(help="Start this many local workers.", metavar="N")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Join a Dask cluster.", metavar="ADDRESS")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the grid and show the plan.")] = False,
) -> None:
    """Train, defend and attack every cell of a grid. Running it again resumes."""
    from leakgrid.benchmark.api import GridRun
    from leakgrid.benchmark.grid import read_grid
    from leakgrid.reports.blocks import Row, Table
    from leakgrid.reports.render import print_tables

    grid_run = GridRun(read_grid(grid), out, data_dir, device, workers, scheduler)
    if dry_run:
        plan = grid_run.preview()
        rows = [Row([str(value) for value in row]) for row in plan.itertuples(index=False)]
        print_tables([Table("Plan", "", [column.capitalize() for column in plan.columns], rows)])
        cached = (plan.state == "cached").sum()
        typer.echo(f"{len(plan):,} cells, {cached:,} cached; at most {plan.queries.sum():,} queries in all.")
        return
    results = grid_run.execute()
    _summarise(results)
    if any(record.status == "failed" for record in results.records):
        raise typer.Exit(FAILED)


@app.command("list")
def list_components() -> None:
    """Show the models, data sets, defenses, attacks and suites, with their settings."""
    from leakgrid.benchmark.listing import listing
    from leakgrid.reports.render import print_tables

    print_tables(listing())


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")]) -> None:
    """Write a results folder's tables, leaderboard and report again."""
    from leakgrid.benchmark.api import republish

    _summarise(republish(folder))


def _summarise(results: "Results") -> None:
    from leakgrid.reports import summary
    from leakgrid.reports.blocks import Table
    from leakgrid.reports.render import print_tables

    blocks = [*summary.section(results).blocks, *summary.skipped(results).blocks]
    print_tables([block for block in blocks if isinstance(block, Table)])
    typer.echo(f"Report: {results.folder / 'report.html'}")


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("leakgrid")
    logger.handlers, logger.propagate = [handler], False
    try:
        app(prog_name="leakgrid")
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(BAD_INPUT)
    except OSError as error:
        typer.echo(f"error: {error}. Finished work is kept; the same command resumes it.", err=True)
        sys.exit(FAILED)
