"""The commands that run grids, and that show, compare and check their results."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from leakgrid.cli import common
from leakgrid.utils.errors import InputError

GridName = Annotated[str, typer.Argument(help="A suite's name or a grid file.")]
Folder = Annotated[Path, typer.Argument(help="A results folder.", metavar="DIR")]
Baseline = Annotated[Path | None, typer.Option(help="An earlier run's results.csv.", metavar="FILE")]
NewOut = Annotated[Path | None, typer.Option(help="Keep the results in this new folder.", metavar="DIR")]
DEFENSE = "Run only this defense, such as mine.py:Mine, and the controls. May be repeated."
ATTACK = "Run this attack too, at the budget of the grid's own. May be repeated."
Defenses = Annotated[list[str] | None, typer.Option("--defense", help=DEFENSE, metavar="SPEC")]
Attacks = Annotated[list[str] | None, typer.Option("--attack", help=ATTACK, metavar="SPEC")]
SHARE = "Write DIR/report-shared.html, with no rows, texts, names or paths."


def run(
    grid: GridName = "quickstart",
    defenses: Defenses = None,
    attacks: Attacks = None,
    out: common.Out = Path("leakgrid-out"),
    data_dir: common.DataDir = None,
    device: common.Device = "auto",
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    ceilings: common.Max = None,
    floors: common.Min = None,
    accept_loss_only: common.AcceptLossOnly = False,
    dry_run: bool = typer.Option(False, "--dry-run", help="Check the grid and show the plan."),
) -> None:
    """Train, defend and attack every cell of a grid. Running it again resumes."""
    with common.importing():
        from leakgrid.benchmark.api import Engine
        from leakgrid.benchmark.entries import with_entries
        from leakgrid.benchmark.grid import read_grid
        from leakgrid.reports.blocks import Row, Table
        from leakgrid.reports.render import print_tables

    read = with_entries(read_grid(grid), defenses or [], attacks or []).with_limits(
        ceilings or [], floors or []
    )
    engine = Engine(out, data_dir, device, workers, scheduler, accept_loss_only, command=common.typed())
    if dry_run:
        plan = engine.preview(read)
        rows = [Row([str(value) for value in row]) for row in plan.itertuples(index=False)]
        print_tables([Table("Plan", "", [column.capitalize() for column in plan.columns], rows)])
        cached = (plan.state == "cached").sum()
        typer.echo(f"{len(plan):,} cells, {cached:,} cached; at most {plan.queries.sum():,} queries in all.")
        return
    common.conclude(*engine.execute(read))


def list_components() -> None:
    """Show the models, data sets, defenses, attacks and suites, with their settings."""
    from leakgrid.benchmark.listing import listing
    from leakgrid.reports.render import print_tables

    print_tables(listing())


def report(
    folder: Folder,
    share: bool = typer.Option(False, "--share", help=SHARE),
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


def check(
    grid: GridName,
    baseline: Baseline = None,
    fail_on: Annotated[
        Literal["weaker", "leakier", "both"],
        typer.Option(help="Fail when an attack became weaker, when a model leaks more, or on both."),
    ] = "both",
    ceilings: common.Max = None,
    floors: common.Min = None,
    defenses: Defenses = None,
    attacks: Attacks = None,
    accept_loss_only: common.AcceptLossOnly = False,
    junit: common.Junit = None,
    out: NewOut = None,
    data_dir: common.DataDir = None,
    device: common.Device = "auto",
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> None:
    """Rerun a grid in a fresh store, and judge it against a baseline, its ceilings and its floors."""
    from leakgrid.benchmark import checking
    from leakgrid.benchmark.api import Engine
    from leakgrid.benchmark.entries import with_entries
    from leakgrid.benchmark.grid import read_grid
    from leakgrid.cli.summary import print_steps
    from leakgrid.gate.junit import write_junit
    from leakgrid.reports.blocks import Row, Table, Tone
    from leakgrid.reports.render import print_tables

    read = with_entries(read_grid(grid), defenses or [], attacks or []).with_limits(
        ceilings or [], floors or []
    )
    with TemporaryDirectory(prefix="leakgrid-") as scratch:
        folder = out or Path(scratch)
        engine = Engine(folder, data_dir, device, workers, scheduler, accept_loss_only, junit, common.typed())
        cases, steps = checking.check(read, engine, baseline, fail_on, publish=out is not None)
    tones: dict[str, Tone] = {"fail": "bad", "inconclusive": "unsure", "pass": "good"}
    rows = [Row([case.outcome, case.group, case.name, case.message], tones[case.outcome]) for case in cases]
    print_tables([Table("Check", "", ["Verdict", "Model", "Check", "Why"], rows)])
    outcome = next(outcome for outcome in tones if any(case.outcome == outcome for case in cases))
    print_steps(steps)
    typer.echo(f"Verdict: {outcome}")
    if junit:
        write_junit(junit, f"leakgrid check {read.name}", cases)
    raise typer.Exit(common.STATUS[outcome])


def compare(
    folder: Folder,
    other: Annotated[Path | None, typer.Argument(help="A second one.", metavar="[DIR]")] = None,
) -> None:
    """Compare the defenses within a run, or two runs: seed by seed, and audits row by row."""
    from leakgrid.benchmark.publishing import read_results
    from leakgrid.reports.comparison import compare_defenses, compare_runs
    from leakgrid.reports.render import print_tables

    first = read_results(folder)
    if other:
        tables = compare_runs(first.located(), read_results(other).located(), first.questions)
    else:
        tables = compare_defenses(first.located(), first.questions)
    if not tables:
        raise InputError(
            "there is nothing to compare: no target was attacked under two defenses, or in two runs"
        )
    print_tables(tables)
