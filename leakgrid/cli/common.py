"""The options, exit statuses and closing summary that the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from leakgrid.reports.results import Results

FAILED, BAD_INPUT, INCONCLUSIVE = 1, 2, 3

Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR")]
DataDir = Annotated[Path | None, typer.Option(help="Holds one folder per data set.", metavar="DIR")]
Device = Annotated[str, typer.Option(help="auto takes a GPU when there is one.", metavar="auto|cpu|cuda")]


def summarise(results: "Results") -> None:
    from leakgrid.reports import summary
    from leakgrid.reports.blocks import Table
    from leakgrid.reports.render import print_tables

    blocks = [*summary.section(results).blocks, *summary.skipped(results).blocks]
    print_tables([block for block in blocks if isinstance(block, Table)])
    typer.echo(f"Report: {results.folder / 'report.html'}")
