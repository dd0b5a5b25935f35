"""Write everything that a results folder shows."""

from collections.abc import Sequence
from dataclasses import replace

from leakgrid.reports import given, glossary, method, overview, render
from leakgrid.reports.blocks import Picture, Section
from leakgrid.reports.folder import BOARDS, CSV, PAGE, SHARED_PAGE, write_result
from leakgrid.reports.overruling import as_it_stands
from leakgrid.reports.results import Results, sheet_csv
from leakgrid.reports.tensorboard import write_tensorboard


def in_depth(results: Results) -> list[Section | None]:
    played = [question for question in results.questions if results.of_game(question.game)]
    sections = [*(question.section for question in played), *results.sections]
    return [overview.trade_offs(results.trained()), *(section(results) for section in sections)]


def publish(results: Results, first: Sequence[Section] = ()) -> None:
    write_result(results.folder, CSV, results.csv())
    for sheet in (sheet for question in results.questions for sheet in question.sheets):
        if (frame := sheet.frame(results)) is not None:
            write_result(results.folder, sheet.file, sheet_csv(frame))
    sections = _write_html(results, PAGE, _sections(results, first))
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Picture):
            write_result(results.folder, render.picture_path(block), block.png)
    _write_page(results, BOARDS, render.markdown(results.title, sections))
    write_tensorboard(results)


def publish_shared(results: Results, first: Sequence[Section]) -> None:
    """One page, of the blocks that are vouched for. The records must have lost their private names."""
    sections = [replace(s, blocks=[b for b in s.blocks if not b.private]) for s in _sections(results, first)]
    _write_html(results, SHARED_PAGE, sections)


def _sections(results: Results, first: Sequence[Section]) -> list[Section]:
    trained = results.trained()
    skipped = Section.of("Not tested", "", overview.unfinished(trained, "not_applicable"))
    found = [given.findings(results), overview.section(trained), *in_depth(results), skipped]
    return [*first, *filter(None, found), method.section(results)]


def _write_html(results: Results, name: str, sections: Sequence[Section]) -> list[Section]:
    """Gives the page's sections: with the glossary, and without the empty ones."""
    meanings = glossary.meanings(results.questions)
    # One with a tone is a verdict, which stands without any table.
    shown = [s for s in (*sections, glossary.section(sections, meanings)) if s.blocks or s.tone != "plain"]
    _write_page(results, name, render.html(results.title, shown, meanings))
    return shown


def _write_page(results: Results, name: str, page: str) -> None:
    write_result(results.folder, name, as_it_stands(results.folder, page))
