"""The command line: parse, call the library, print. Heavy imports wait, so that --help is instant."""

import logging
import sys
from typing import Annotated

import typer

import leakgrid
from leakgrid.cli import audit, export, grids, plant
from leakgrid.cli.common import BAD_INPUT, FAILED, can_resume, withdraw_old_passes, worded_for_the_command
from leakgrid.utils.errors import InputError

app = typer.Typer(
    help="Audit models for privacy leaks. Exit status: 0 fine, 1 failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"leakgrid {leakgrid.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


app.command()(grids.run)
app.command("list")(grids.list_components)
app.command()(grids.report)
app.command()(grids.compare)
app.command()(grids.check)
app.command()(export.export)
app.command()(audit.audit)
app.command()(plant.plant)


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger("leakgrid")
    logger.handlers, logger.propagate = [handler], False
    try:
        withdraw_old_passes()
        app(prog_name="leakgrid")
    except InputError as error:
        typer.echo(f"error: {worded_for_the_command(str(error))}", err=True)
        sys.exit(BAD_INPUT)
    except OSError as error:
        advice = " Finished work is kept, and once this is mended the same command resumes it."
        typer.echo(f"error: {error}.{advice * can_resume()}", err=True)
        sys.exit(FAILED)
