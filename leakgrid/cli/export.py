"""The command that takes a measured model out of its results folder."""

from pathlib import Path
from typing import Annotated

import typer

from leakgrid.cli import common
from leakgrid.cli.grids import Folder
from leakgrid.reports.folder import EXPORTED_ROWS

Defense = Annotated[str, typer.Option(help="As the scorecard names it, or in short.", metavar="SPEC")]
To = Annotated[
    Path, typer.Option(help="An .onnx file, or a folder for safetensors and a card.", metavar="PATH")
]
Target = Annotated[str | None, typer.Option(help="Where several targets match.", metavar="NAME")]
Seed = Annotated[int | None, typer.Option(help="Where several seeds match.", metavar="N")]


def export(
    folder: Folder,
    defense: Defense,
    to: To,
    target: Target = None,
    seed: Seed = None,
    data_dir: common.DataDir = None,
) -> None:
    """Write the very model that a run measured, after checking that it gives the same answers."""
    with common.importing():
        from leakgrid.benchmark.export import api
        from leakgrid.reports.blocks import Table
        from leakgrid.reports.render import print_tables, printable

    for section in api.export(folder, defense=defense, to=to, target=target, seed=seed, data_dir=data_dir):
        tables = [block for block in section.blocks if isinstance(block, Table)]
        print_tables(tables)
        typer.echo(printable(" ".join([section.introduction, *(table.note for table in tables)]).strip()))
    typer.echo(
        f"The rows that trained it are listed in {folder / EXPORTED_ROWS}, which is as private as they are."
    )
    typer.echo(f"Exported: {to}. It gives the stored model's answers on the evaluation rows.")
