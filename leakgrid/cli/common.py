"""The options, exit statuses and closing summary that the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leakgrid.core.errors import InputError

if TYPE_CHECKING:
    from leakgrid.reports.ceilings import Verdict
    from leakgrid.reports.results import Results

FAILED, BAD_INPUT, INCONCLUSIVE = 1, 2, 3
STATUS = {"pass": 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}


def _not_a_folder(path: Path | None) -> Path | None:
    if path and (path.is_dir() or any(parent.is_file() for parent in path.parents)):
        raise InputError(f"--junit: no file can be written at {path}")
    return path


Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR")]
DataDir = Annotated[Path | None, typer.Option(help="Holds one folder per data set.", metavar="DIR")]
Device = Annotated[str, typer.Option(help="auto takes a GPU when there is one.", metavar="auto|cpu|cuda")]
Workers = Annotated[int | None, typer.Option(help="Start this many local workers.", metavar="N")]
Scheduler = Annotated[str | None, typer.Option(help="Join a Dask cluster.", metavar="ADDRESS")]
Max = Annotated[
    list[str] | None,
    typer.Option("--max", help="A ceiling on leakage, such as auc=0.6.", metavar="METRIC=VALUE"),
]
AcceptLossOnly = Annotated[
    bool, typer.Option("--accept-loss-only", help="Let a ceiling pass on weak attacks alone, such as loss.")
]
Junit = Annotated[
    Path | None, typer.Option(help="Write the verdicts as JUnit XML.", metavar="FILE", callback=_not_a_folder)
]


def summarise(results: "Results", verdict: "Verdict | None" = None) -> None:
    from leakgrid.reports import audit, summary
    from leakgrid.reports.blocks import Table
    from leakgrid.reports.render import print_tables

    sections = audit.SUMMARY if audit.is_audit(results) else [summary.section, summary.skipped]
    blocks = [block for section in sections for block in section(results).blocks]
    blocks += verdict.section().blocks if verdict else []
    print_tables([block for block in blocks if isinstance(block, Table)])
    if verdict and verdict.findings:
        typer.echo(f"Verdict: {verdict.outcome}")
    typer.echo(f"Report: {results.folder / 'report.html'}")
