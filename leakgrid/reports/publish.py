"""Write everything that a results folder shows."""

from collections.abc import Sequence
from dataclasses import replace

from leakgrid.reports import given, glossary, method, overview, render, who_pays
from leakgrid.reports.blocks import Picture, Section
from leakgrid.reports.folder import BOARDS, CSV, PAGE, SHARED_PAGE, write_result
from leakgrid.reports.overruling import as_it_stands
from leakgrid.reports.plots import one_style_each
from leakgrid.reports.results import Question, Results, Sheet, sheet_csv
from leakgrid.reports.scorecard import views as scorecard
from leakgrid.reports.scorecard.card import Scorecard
from leakgrid.reports.tensorboard import write_tensorboard


def in_depth(results: Results) -> list[Section | None]:
    played = [question for question in results.questions if results.of_game(question.game)]
    sections = [*(question.section for question in played), *results.sections]
    return [overview.trade_offs(results.trained()), *(section(results) for section in sections)]


def sheets_of(questions: Sequence[Question]) -> list[Sheet]:
    return [scorecard.SHEET, who_pays.RECALL, *(sheet for question in questions for sheet in question.sheets)]


def publish(results: Results, first: Sequence[Section] = ()) -> None:
    write_result(results.folder, CSV, results.csv())
    for sheet in sheets_of(results.questions):
        if (frame := sheet.frame(results)) is not None:
            write_result(results.folder, sheet.file, sheet_csv(frame))
    card = Scorecard.of(results)
    for name, text in (scorecard.files(results, card) if card else {}).items():
        write_result(results.folder, name, text)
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
    """A verdict comes first. Where there is none, the scorecard does."""
    trained, card = results.trained(), Scorecard.of(results)
    is_judged = results.ceilings or results.floors or any(r.refutes_its_guarantee for r in results.records)
    others = [line["defense"] for board in card.boards for line in board.lines] if card else []
    with one_style_each([*(r.defense for r in results.records if not r.is_control), *others]):
        scored = [scorecard.section(results, card)] if card else []
        found = [
            given.findings(results),
            who_pays.section(results),
            overview.section(trained),
            *in_depth(results),
        ]
    skipped = Section.of("Not tested", "", overview.unfinished(trained, "not_applicable"))
    leading = [*first, *scored] if is_judged or results.is_audit else [*scored, *first]
    return [*leading, *filter(None, found), skipped, method.section(results)]


def _write_html(results: Results, name: str, sections: Sequence[Section]) -> list[Section]:
    """Gives the page's sections: with the glossary, and without the empty ones."""
    meanings = glossary.meanings(results.questions)
    # One with a tone is a verdict, which stands without any table.
    shown = [s for s in (*sections, glossary.section(sections, meanings)) if s.blocks or s.tone != "plain"]
    _write_page(results, name, render.html(results.title, shown, meanings))
    return shown


def _write_page(results: Results, name: str, page: str) -> None:
    write_result(results.folder, name, as_it_stands(results.folder, page))
