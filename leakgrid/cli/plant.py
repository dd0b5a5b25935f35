"""The command that adds canaries to a user's training texts."""

from pathlib import Path
from typing import Annotated

import typer

from leakgrid.cli.common import importing

TEXTS = "The training texts: JSONL, CSV, Parquet or lines."
SECRET = "The random number is {digits:6}"
INSERTIONS = "Copies of a secret. Repeatable. Default: 1, 4, 16."
TOSSES = "Phrases put in by the toss of a coin. Default: 200 to 1,000."
Out = Annotated[Path, typer.Option(help="Gets train.jsonl and canaries.json.", metavar="DIR")]


def plant(
    texts: Annotated[Path, typer.Argument(help=TEXTS, metavar="TEXTS")],
    out: Out = Path("planted"),
    text: str | None = typer.Option(None, help="Holds the texts. Default: text.", metavar="COLUMN"),
    template: str = typer.Option(
        SECRET, "--format", help="A secret, with holes such as {digits:6}.", metavar="TEXT"
    ),
    insertions: Annotated[
        list[int] | None, typer.Option(min=1, max=10_000, help=INSERTIONS, metavar="N")
    ] = None,
    canaries: int = typer.Option(
        4, min=1, max=50, help="Secrets for each number of insertions.", metavar="N"
    ),
    tosses: int | None = typer.Option(None, min=0, max=100_000, help=TOSSES, metavar="N"),
    seed: int = typer.Option(0, min=0, help="Draws the canaries.", metavar="N"),
) -> None:
    """Add canaries to a language model's training file. Train on it as always, then audit with --canaries."""
    with importing():
        from leakgrid.benchmark import planting

    counts = (insertions or [1, 4, 16]) * canaries
    own, added = planting.plant(texts, out, text, template, counts, tosses, seed)
    typer.echo(
        f"{out / planting.TRAIN} has your {own:,} texts and {added:,} rows of canaries.\n"
        "Train on it, then run:\n"
        f"  leakgrid audit MODEL --base BASE --canaries {out / planting.CANARIES}"
    )
