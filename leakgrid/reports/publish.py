"""Write everything that a results folder shows."""

from collections.abc import Sequence
from contextlib import suppress

from leakgrid.core.files import write_atomically
from leakgrid.reports import given, pate, render, summary
from leakgrid.reports.blocks import Picture, Section
from leakgrid.reports.results import Results, Sheet, sheet_csv
from leakgrid.reports.tensorboard import write_tensorboard

CSV, PAGE, BOARDS = SHOWN = "results.csv", "report.html", "leaderboard.md"


def first_screen(results: Results) -> list[Section]:
    """What the terminal shows too."""
    return [given.findings(results), summary.section(results.trained()), summary.skipped(results.trained())]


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
    *opening, skipped = first_screen(results)
    sections = [
        section for section in (*first, *opening, *in_depth(results), skipped) if section and section.blocks
    ]
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Picture):
            write_atomically(results.folder / render.picture_path(block), block.png)
    footnote = _footnote(results)
    write_atomically(results.folder / PAGE, render.html(results.title, footnote, sections))
    write_atomically(results.folder / BOARDS, render.markdown(results.title, footnote, sections))
    write_tensorboard(results)


def _write_sheet(results: Results, sheet: Sheet) -> None:
    path = results.folder / sheet.file
    if (frame := sheet.frame(results)) is not None:
        return write_atomically(path, sheet_csv(frame))
    with suppress(OSError), path.open("rb") as file:
        # An earlier run's must go, but not a user's own file of that name.
        if file.read(200).startswith(",".join(sheet.leading).encode()):
            path.unlink()


def _footnote(results: Results) -> str:
    seeds = ", ".join(map(str, sorted({record.seed for record in results.records})))
    origins = sorted({", ".join(f"{k} {v}" for k, v in r.provenance.items()) for r in results.records} - {""})
    return f"Seeds: {seeds}. ± is half of a 95% t interval over seeds. Made with: {'; '.join(origins)}."
