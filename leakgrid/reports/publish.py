"""Write everything that a results folder shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from leakgrid.core.files import write_atomically
from leakgrid.reports import given, glossary, method, pate, render, summary
from leakgrid.reports.blocks import Picture, Section
from leakgrid.reports.results import Results, Sheet, sheet_csv
from leakgrid.reports.tensorboard import write_tensorboard

CSV, PAGE, BOARDS, SHARED_PAGE = SHOWN = "results.csv", "report.html", "leaderboard.md", "report-shared.html"


def in_depth(results: Results) -> list[Section | None]:
    games = [question.section(results) for question in results.questions]
    return [
        summary.trade_offs(results.trained()),
        *games,
        pate.section(results),
        summary.swapped_layers(results),
    ]


def publish(results: Results, first: Sequence[Section] = ()) -> None:
    write_atomically(results.folder / CSV, results.csv())
    for sheet in (sheet for question in results.questions for sheet in question.sheets):
        _write_sheet(results, sheet)
    sections, meanings = _sections(results, first), glossary.meanings(results.questions)
    sections = _filled([*sections, glossary.section(sections, meanings)])
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Picture):
            write_atomically(results.folder / render.picture_path(block), block.png)
    write_atomically(results.folder / PAGE, render.html(results.title, sections, meanings))
    write_atomically(results.folder / BOARDS, render.markdown(results.title, sections))
    write_tensorboard(results)


def publish_shared(results: Results, first: Sequence[Section]) -> None:
    """One page, of the blocks that are vouched for. The records must have lost their private names."""
    sections = [replace(s, blocks=[b for b in s.blocks if not b.private]) for s in _sections(results, first)]
    meanings = glossary.meanings(results.questions)
    sections = _filled([*sections, glossary.section(sections, meanings)])
    write_atomically(results.folder / SHARED_PAGE, render.html(results.title, sections, meanings))


def _sections(results: Results, first: Sequence[Section]) -> list[Section]:
    trained = results.trained()
    found = [given.findings(results), summary.section(trained), *in_depth(results), summary.skipped(trained)]
    return [*first, *filter(None, found), method.section(results)]


def _filled(sections: Sequence[Section]) -> list[Section]:
    """A section with a tone is a verdict, which stands without any table."""
    return [section for section in sections if section.blocks or section.tone != "plain"]


def _write_sheet(results: Results, sheet: Sheet) -> None:
    path = results.folder / sheet.file
    if (frame := sheet.frame(results)) is not None:
        return write_atomically(path, sheet_csv(frame))
    with suppress(OSError), path.open("rb") as file:
        # An earlier run's must go, but not a user's own file of that name.
        if file.read(200).startswith(",".join(sheet.leading).encode()):
            path.unlink()
