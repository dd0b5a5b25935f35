"""The options, exit statuses and closing summary that the commands share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from leakgrid.core.errors import InputError

if TYPE_CHECKING:
    from leakgrid.gate.ceilings import Verdict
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


def summarise(results: "Results", verdict: "Verdict") -> None:
    from leakgrid.gate import sweep_report
    from leakgrid.reports.blocks import Table
    from leakgrid.reports.publish import PAGE, first_screen
    from leakgrid.reports.render import print_tables, printable

    sections = *first_screen(results), sweep_report.section(verdict.sweeps, drawn=False), verdict.section()
    print_tables([block for section in sections for block in section.blocks if isinstance(block, Table)])
    for sweep in verdict.sweeps:
        typer.echo(printable(sweep_report.conclusion(sweep)))
    if verdict.findings:
        typer.echo(f"Verdict: {verdict.outcome}")
    typer.echo(f"Report: {results.folder / PAGE}")


def conclude(results: "Results", verdict: "Verdict") -> NoReturn:
    summarise(results, verdict)
    failed = any(record.status == "failed" for record in results.records)
    raise typer.Exit(FAILED if failed else STATUS[verdict.outcome])


@contextmanager
def importing() -> Iterator[None]:
    """Imports make a million objects that last, and searching them for garbage takes a fifth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
