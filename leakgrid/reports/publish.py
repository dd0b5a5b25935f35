"""Write everything that a results folder shows."""

from collections.abc import Sequence

from leakgrid.core.files import write_atomically
from leakgrid.reports import audit, exposure, inversion, membership, one_run, pate, render, summary
from leakgrid.reports.blocks import Picture, Section
from leakgrid.reports.plots import report_style
from leakgrid.reports.results import Results
from leakgrid.reports.tensorboard import write_tensorboard

SECTIONS = [
    summary.section,
    summary.trade_offs,
    inversion.section,
    exposure.section,
    membership.section,
    one_run.section,
    pate.section,
    audit.swapped_layers,
    summary.skipped,
]
"""Each takes the results and gives a section. One that is None, or has no blocks, is left out."""


def publish(results: Results, first: Sequence[Section] = ()) -> None:
    results.write()
    makers = audit.SECTIONS if audit.is_audit(results) else SECTIONS
    with report_style():
        sections = [s for s in (*first, *(make(results) for make in makers)) if s and s.blocks]
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Picture):
            write_atomically(results.folder / render.picture_path(block), block.png)
    footnote = _footnote(results)
    write_atomically(results.folder / "report.html", render.html(results.title, footnote, sections))
    write_atomically(results.folder / "leaderboard.md", render.markdown(results.title, footnote, sections))
    write_tensorboard(results)


def _footnote(results: Results) -> str:
    seeds = ", ".join(map(str, sorted({record.seed for record in results.records})))
    origins = sorted({", ".join(f"{k} {v}" for k, v in r.provenance.items()) for r in results.records} - {""})
    return f"Seeds: {seeds}. ± is half of a 95% t interval over seeds. Made with: {'; '.join(origins)}."
