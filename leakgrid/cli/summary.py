"""What a command prints at its end. Its imports are slow, so the commands make them late."""

from collections.abc import Sequence

import typer

from leakgrid.gate import advice, sweeps, verdict_report
from leakgrid.gate.ceilings import Verdict
from leakgrid.reports import given, overview
from leakgrid.reports.blocks import Table
from leakgrid.reports.folder import PAGE
from leakgrid.reports.overruling import as_it_stands
from leakgrid.reports.render import print_compactly, print_tables, printable
from leakgrid.reports.results import Results
from leakgrid.reports.scorecard import views as scorecard
from leakgrid.reports.scorecard.card import Scorecard


def summarise(results: Results, verdict: Verdict) -> None:
    """The most important lines come last, where the terminal stops."""
    trained = results.trained()
    blocks = [
        *given.findings(results).blocks,
        overview.unfinished(trained, "not_applicable"),
        overview.unfinished(trained, "failed"),
        *sweeps.section(verdict.sweeps, drawn=False).blocks,
    ]
    print_tables([block for block in blocks if isinstance(block, Table) and block.rows])
    found = overview.standings_by_question(trained)
    print_compactly(overview.compact_tables(found))
    for line in (*overview.legend(found), *map(sweeps.conclusion, verdict.sweeps)):
        typer.echo(printable(line))
    card = Scorecard.of(results)
    for table in scorecard.for_a_terminal(results, card) if card else ():
        print_tables([table])
        for line in table.note.split("\n"):
            typer.echo(printable(line))
    if verdict.findings:
        print_tables([verdict_report.ceilings(verdict)])
    print_steps(advice.steps(results, verdict))
    typer.echo(as_it_stands(results.folder, verdict_report.section(results, verdict).title))
    typer.echo(f"Report: {results.folder / PAGE}")


def print_steps(steps: Sequence[advice.Step]) -> None:
    """A command has a line of its own, so that it can be copied."""
    for step in steps:
        typer.echo(printable(f"Next, for {step.about}: {step.action}"))
        typer.echo(printable(f"    {step.command}"))
