"""The options and exit statuses that the commands share."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from leakgrid.reports.folder import DEFAULT_OUT, STORE
from leakgrid.reports.overruling import overrule_pass
from leakgrid.utils.errors import InputError

if TYPE_CHECKING:
    from leakgrid.gate.ceilings import Verdict
    from leakgrid.reports.results import Results

FAILED, BAD_INPUT, INCONCLUSIVE = 1, 2, 3
STATUS = {"pass": 0, "fail": FAILED, "inconclusive": INCONCLUSIVE}
RESUMING = [("run",), ("audit",)]
"""The commands that keep their work in a folder, and take it up again."""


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
    typer.Option("--max", help="A ceiling, such as auc=0.6 or epsilon=3.", metavar="METRIC=VALUE"),
]
Min = Annotated[
    list[str] | None, typer.Option("--min", help="A floor, as in accuracy=0.8.", metavar="accuracy=VALUE")
]
AcceptLossOnly = Annotated[
    bool, typer.Option("--accept-loss-only", help="Let a ceiling pass on weak attacks alone, such as loss.")
]
Junit = Annotated[
    Path | None, typer.Option(help="Write the verdicts as JUnit XML.", metavar="FILE", callback=_not_a_folder)
]


def typed() -> tuple[str, ...]:
    """The arguments as the user gave them."""
    return tuple(sys.argv[1:])


def _typed_path(flag: str) -> Path | None:
    """Read without the parser, which gives up at the first bad option."""
    words = [part for word in typed() for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    values = [value for word, value in pairwise(words) if word == flag]
    return Path(values[-1]) if values else None


def _typed_out() -> Path | None:
    return _typed_path("--out") or (Path(DEFAULT_OUT) if typed()[:1] in RESUMING else None)


def withdraw_old_passes() -> None:
    """Before anything can fail, so that no way of failing leaves an earlier verdict to be read."""
    if {"--help", "--dry-run"} & set(typed()):
        return
    if (junit := _typed_path("--junit")) and junit.is_file():
        with junit.open("rb") as file:  # A slip may have named an input.
            is_junit = re.match(rb"\s*(<\?xml[^>]*>\s*)?<testsuite", file.read(200))
        if is_junit:
            junit.unlink()
    if typed()[:1] != ("plant",) and (out := _typed_out()):
        overrule_pass(out)


def can_resume() -> bool:
    out = _typed_out()
    return bool(typed()[:1] in RESUMING and out and any(out.glob(f"{STORE}/[!.]*")))


def worded_for_the_command(message: str) -> str:
    if typed()[:1] not in (("run",), ("check",)) or "--" not in message:
        return message
    from leakgrid.gate.grid_terms import in_grid_terms

    return in_grid_terms(message)


def conclude(results: "Results", verdict: "Verdict") -> NoReturn:
    from leakgrid.cli.summary import summarise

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
