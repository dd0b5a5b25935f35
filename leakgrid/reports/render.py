"""Sections as HTML, Markdown and LaTeX, and in a terminal. This is the only place where text meets markup."""

import base64
import hashlib
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from importlib.resources import files
from itertools import compress, product

import numpy as np
import rich.table
from jinja2 import Environment, PackageLoader
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.padding import Padding

from leakgrid.reports.blocks import Block, Listing, Picture, Row, Section, Table
from leakgrid.reports.glossary import explained

NAMES = ("Target", "Model", "Attack", "Strongest attack")
TONE_STYLES = {"plain": "", "control": "dim", "good": "green", "bad": "red", "unsure": "yellow"}
MOST_LATEX_COLUMNS, MOST_LATEX_ROWS = 5, 22
TEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"ε": r"$\varepsilon$", "≥": r"$\geq$", "—": "---", "(": r"\allowbreak("},
}
TEX_LETTERS = "àáâäåæçèéêëíîïñóôöøúûüßÀÁÄÅÇÉÑÖØÜ"


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")[:120]


def picture_path(picture: Picture) -> str:
    name = slug(picture.title)
    if len(picture.title) > 120 or any(letter.isalnum() and not letter.isascii() for letter in picture.title):
        name += f"-{zlib.crc32(picture.title.encode()):08x}"  # What the slug drops may be all that differs.
    return f"pictures/{name}.png"


def html(title: str, sections: Sequence[Section], meanings: Mapping[str, str]) -> str:
    """The page's policy lets it run its own script, by that script's digest, and fetch nothing."""
    environment = Environment(loader=PackageLoader("leakgrid.reports"), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = _base64
    script = (files("leakgrid.reports") / "templates/report.js").read_text("utf-8")
    return environment.get_template("report.html").render(
        title=title,
        sections=sections,
        explained=partial(explained, known=meanings),
        without_repeats=_without_repeats,
        script=script,
        script_digest=_base64(hashlib.sha256(script.encode()).digest()),
    )


def markdown(title: str, sections: Sequence[Section]) -> str:
    paragraphs = [f"# leakgrid: {_text(title)}"]
    for section in sections:
        paragraphs += [f"## {_text(section.title)}", _text(section.introduction)]
        for block in section.blocks:
            paragraphs += [f"### {_text(block.title)}", _text(block.note), _content(block)]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def latex(tables: Sequence[Table]) -> str:
    """Floats that need no package. A table that would not fit a page goes on in further ones."""
    floats = []
    for table in tables:
        others, title = range(1, len(table.header)), _tex(table.title)
        across = np.array_split(others, math.ceil(len(others) / MOST_LATEX_COLUMNS))
        down = np.array_split(range(len(table.rows)), math.ceil(len(table.rows) / MOST_LATEX_ROWS))
        parts = list(product(across, down))
        for number, (columns, rows) in enumerate(parts, 1):
            lines = [table.header, *(table.rows[row].cells for row in rows)]
            body = _tabular([[cells[place] for place in (0, *columns)] for cells in lines])
            note = rf"\par\smallskip\raggedright\tiny {_tex(table.note)}\par" * (number == 1)
            caption = rf"\caption{{{title}{f', part {number} of {len(parts)}' * (len(parts) > 1)}}}"
            opening = r"\begin{table*}[tp]\centering\scriptsize\setlength{\tabcolsep}{2pt}"
            floats.append("\n".join(filter(None, [opening, caption, body, note, r"\end{table*}"])) + "\n")
    return "\n".join(floats)


def _tabular(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the header. A cell's second line is set smaller."""

    def cell(text: str) -> str:
        first, _, second = map(_tex, text.partition("\n"))
        return rf"\raggedright {first}" + rf"\newline{{\tiny {second}}}" * bool(second)

    header, *rows = (" & ".join(map(cell, cells)) + r" \tabularnewline" for cells in lines)
    widths = [0.34, *[0.58 / (len(lines[0]) - 1)] * (len(lines[0]) - 1)]
    columns = "".join(rf"p{{{width:.3f}\linewidth}}" for width in widths)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


def _tex(text: str) -> str:
    """A letter that pdfLaTeX may not know is spelt as its code point."""
    return "".join(
        TEX.get(c, c if c.isascii() or c in TEX_LETTERS else f"U+{ord(c):04X}") for c in printable(text)
    )


def console() -> Console:
    found = Console(markup=False, highlight=False, emoji=False)
    if not found.is_terminal:
        found.width = 220  # A log has no right edge to wrap at.
    return found


def print_tables(tables: Sequence[Table]) -> None:
    for table in tables:
        shown = rich.table.Table(title=table.title, title_justify="left", box=SIMPLE_HEAD, pad_edge=False)
        console().print(_filled(shown, table.header, table.rows))


def print_compactly(tables: Sequence[Table]) -> None:
    """Each table's title and note, and then its rows with no header and no rules."""
    terminal = console()
    for table in tables:
        header = [""] * len(table.rows[0].cells) if table.rows else []
        terminal.print(printable(table.title), style="bold")
        terminal.print(f"  {printable(table.note)}", style="dim")
        terminal.print(Padding.indent(_filled(rich.table.Table.grid(padding=(0, 2)), header, table.rows), 2))


def _filled(shown: rich.table.Table, header: Sequence[str], rows: Sequence[Row]) -> rich.table.Table:
    for heading in header:
        shown.add_column(heading, overflow="fold")
    for row in rows:
        shown.add_row(*map(printable, row.cells), style=TONE_STYLES[row.tone])
    return shown


def _without_repeats(table: Table) -> tuple[dict[str, str], Table]:
    """A long name that every row has is said once, above the table, which leaves room for the figures."""
    same = {
        heading: table.rows[0].cells[place]
        for place, heading in enumerate(table.header)
        if heading in NAMES and len(table.rows) > 1 and len({row.cells[place] for row in table.rows}) == 1
    }
    if table.prose or not same:
        return {}, table
    kept = [heading not in same for heading in table.header]
    rows = [Row(list(compress(row.cells, kept)), row.tone) for row in table.rows]
    return same, replace(table, header=list(compress(table.header, kept)), rows=rows)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _content(block: Block) -> str:
    if isinstance(block, Table):
        rows = [block.header, ["---"] * len(block.header), *(row.cells for row in block.rows)]
        return "\n".join(f"| {' | '.join(map(_text, cells))} |" for cells in rows)
    if isinstance(block, Listing):
        lines = "\n".join(map(printable, block.text.split("\n")))
        return f"<pre>\n{escape(lines, quote=False)}\n</pre>"
    assert isinstance(block, Picture)
    return f"![{_text(block.title)}]({picture_path(block)})"


def _text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def printable(text: str) -> str:
    """A terminal would obey control characters, and XML cannot hold them."""
    return "".join(character if character.isprintable() else " " for character in text)
