"""The fidelity board, and what copies cost."""

from collections.abc import Sequence

from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.games.extraction.costs import cost, defense_costs, show_cost
from leakgrid.games.extraction.metrics import ACCURACY, AGREEMENT, AGREEMENT_GOAL, COST, KAPPA, KAPPA_GOAL
from leakgrid.games.inversion.metrics import FIDELITY, M_GLOBAL
from leakgrid.reports.blocks import Section, Table
from leakgrid.reports.boards import (
    Entry,
    board,
    columns_of,
    finished,
    grouped,
    highest_first,
    measuring,
    spans_of,
)
from leakgrid.reports.plots import against_queries
from leakgrid.reports.results import Results

MOST_PANELS = 12


def with_copies(records: Sequence[Record]) -> list[Record]:
    """Other games' cells that left a copy, as GAMIN does, with all their seeds and the copy's warning."""
    cells = {record.cell for record in records if "copy_warning" in record.details.get("score", {})}
    return [_with_copy_warning(record) for record in records if record.cell in cells]


def _with_copy_warning(record: Record) -> Record:
    warning = None if record.warnings else record.details.get("score", {}).get("copy_warning")
    return record.model_copy(update={"warnings": (Notice.of(warning),)}) if warning else record


def section(results: Results) -> Section:
    entries = results.entries("extraction")
    panels = list(grouped(finished(entries), lambda entry: (entry.target, entry.attack)).values())[
        :MOST_PANELS
    ]
    return Section.of(
        "Model extraction: copies of the model",
        "The attacker trains a model of its own on the answers. The copy is graded on real rows that the "
        "attacker never saw, against the labels that the model gives with no output defense.",
        _fidelity(entries).shareable(),
        defense_costs(entries).shareable(),
        _query_cost(entries).shareable(),
        against_queries(AGREEMENT, AGREEMENT_GOAL, panels),
        against_queries(KAPPA, KAPPA_GOAL, panels),
    )


def _fidelity(entries: Sequence[Entry]) -> Table:
    note = (
        "The closest copy first, by Cohen's kappa: the agreement beyond what chance would give. Brackets "
        "hold 95% intervals, over the rows or the seeds, whichever is wider."
    )
    columns = spans_of(AGREEMENT, KAPPA, ACCURACY)
    if measuring(FIDELITY, entries):
        columns |= columns_of(FIDELITY, M_GLOBAL)
        note += " Fidelity and M-global are GAMIN's own figures, from its training on made-up rows."
    return board("Fidelity", note, entries, highest_first(KAPPA), columns)


def _query_cost(entries: Sequence[Entry]) -> Table:
    note = (
        f"Cheapest first. The copy must also have a kappa of {KAPPA_GOAL}. A goal that was not reached says "
        "that this attack needs more queries, not that the model is safe."
    )
    return board("Query cost of a copy", note, entries, cost, {COST.title: show_cost})
