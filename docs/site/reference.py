"""The reference pages' tables, read from the code so that they cannot drift from it."""

import inspect
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

import leakgrid
from leakgrid.benchmark.catalog import bare
from leakgrid.benchmark.listing import listing
from leakgrid.benchmark.watch import Watcher
from leakgrid.cli import app
from leakgrid.games.registry import QUESTIONS
from leakgrid.gate.baseline import GUARDED
from leakgrid.gate.ceilings import GATED

UNDECLARED = tomllib.loads(Path(__file__).with_name("columns.toml").read_text("utf-8"))


def commands() -> str:
    parts = []
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command)
        usage = " ".join(["leakgrid", name, *command.collect_usage_pieces(context)])
        helps = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        rows = [[_code(spelling), text] for spelling, text in helps]
        parts += [f"## leakgrid {name}", _block("text", usage), inspect.cleandoc(command.help)]
        parts.append(_table(["Option", "Meaning"], rows))
    return "\n\n".join(parts)


def settings() -> str:
    """What `leakgrid list` prints, with a heading for each component."""
    *catalogs, suites = listing()
    parts = []
    for catalog in catalogs:
        components: dict[tuple[str, str], list[list[str]]] = {}
        for name, setting, meaning in (row.cells for row in catalog.rows):
            if name:
                rows = components[name, meaning] = []
            else:
                key, _, default = setting.partition(" = ")
                rows.append([_code(key), _code(default) or "required", meaning])
        parts.append(f"## {catalog.title}")
        for (name, meaning), rows in components.items():
            parts += [f"### {name}", meaning, _table(["Setting", "Default", "Meaning"], rows)]
    rows = [[_code(row.cells[0]), row.cells[1]] for row in suites.rows]
    return "\n\n".join([*parts, "## Suites", _table(suites.header, rows)])


def column_meanings() -> dict[str, dict[str, str]]:
    """By heading. A game declares its metrics, and columns.toml has the columns that nothing declares."""
    sections = {heading: dict(columns) for heading, columns in UNDECLARED.items()}
    for question in QUESTIONS:
        heading = next((h for h in sections if bare(h) == bare(question.game)), question.game.capitalize())
        declared = {metric.column: metric.meaning or f"{metric.title}." for metric in question.metrics}
        others = {
            column: text for column, text in sections.get(heading, {}).items() if column not in declared
        }
        sections[heading] = declared | others
    return sections


def columns() -> str:
    return "\n\n".join(
        f"## {heading}\n\n{_table(['Column', 'Meaning'], ([_code(c), text] for c, text in found.items()))}"
        for heading, found in column_meanings().items()
    )


def limits() -> str:
    rows = [
        [
            _code(column),
            f"{metric.chance or 0:g}" if column in GATED else "takes no ceiling",
            *(map("{:g}".format, metric.drift) if metric.drift else ["not compared"] * 2),
        ]
        for column, metric in (GUARDED | GATED).items()
    ]
    return _table(
        ["Metric", "Lowest ceiling", "A change up to this passes", "Beyond this it never does"], rows
    )


def functions() -> str:
    public = {f"leakgrid.{name}": getattr(leakgrid, name) for name in leakgrid.__all__}
    public["watcher.audit"] = Watcher.audit
    public |= {f"leakgrid.stats.{name}": getattr(leakgrid.stats, name) for name in leakgrid.stats.__all__}
    return "\n\n".join(
        f"## {name}\n\n{_block('python', name + _signature(f))}\n\n{_block('text', inspect.getdoc(f))}"
        for name, f in public.items()
        if inspect.isfunction(f)
    )


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    text = str(inspect.Signature(plain))
    return text if len(text) < 50 else "(\n    " + text[1:-1].replace(", ", ",\n    ") + ",\n)"


def _block(language: str, text: str | None) -> str:
    return f"```{language}\n{text}\n```"


def _code(value: Any) -> str:
    return f"`{value}`" if value else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[cell if cell.startswith("`") else cell.replace("|", r"\|") for cell in row] for row in rows]
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *lines])
        if lines
        else ""
    )
