"""Sections as HTML, as Markdown and in a terminal. This is the only place where text meets markup."""

import base64
import re
import zlib
from collections.abc import Iterator, Sequence

from leakgrid.reports.blocks import Picture, Section, Table

TONE_STYLES = {"plain": "", "control": "dim", "good": "green", "bad": "", "unsure": "yellow"}


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")[:120]


def picture_path(picture: Picture) -> str:
    name = slug(picture.title)
    if len(picture.title) > 120 or any(letter.isalnum() and not letter.isascii() for letter in picture.title):
        name += f"-{zlib.crc32(picture.title.encode()):08x}"  # What the slug drops may be all that differs.
    return f"pictures/{name}.png"


def html(title: str, footnote: str, sections: Sequence[Section]) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("leakgrid.reports"), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("report.html").render(title=title, footnote=footnote, sections=sections)


def markdown(title: str, footnote: str, sections: Sequence[Section]) -> str:
    def paragraphs() -> Iterator[str]:
        yield f"# leakgrid: {_text(title)}"
        for section in sections:
            yield from (f"## {_text(section.title)}", _text(section.introduction))
            for block in section.blocks:
                yield from (f"### {_text(block.title)}", _text(block.note))
                yield (
                    _table(block)
                    if isinstance(block, Table)
                    else f"![{_text(block.title)}]({picture_path(block)})"
                )
        yield _text(footnote)

    return "\n\n".join(filter(None, paragraphs())) + "\n"


def print_tables(tables: Sequence[Table]) -> None:
    import rich.box
    import rich.console
    import rich.table

    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 220  # A log has no right edge to wrap at.
    for table in tables:
        shown = rich.table.Table(
            title=table.title, title_justify="left", box=rich.box.SIMPLE_HEAD, pad_edge=False
        )
        for heading in table.header:
            shown.add_column(heading, overflow="fold")
        for row in table.rows:
            shown.add_row(*map(printable, row.cells), style=TONE_STYLES[row.tone])
        console.print(shown)


def _table(table: Table) -> str:
    lines = [
        map(_text, table.header),
        ["---"] * len(table.header),
        *(map(_text, r.cells) for r in table.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def printable(text: str) -> str:
    """A terminal would obey control characters, and XML cannot hold them."""
    return "".join(character if character.isprintable() else " " for character in text)
