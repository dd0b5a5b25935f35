"""The board of attribute inference."""

from leakgrid.games.attribute.metrics import METRICS
from leakgrid.reports.blocks import Section
from leakgrid.reports.boards import leakage_board
from leakgrid.reports.results import Results


def section(results: Results) -> Section:
    entries = results.entries("attribute")
    note = "Leakiest first. The advantage is the share of members guessed right, less that of non-members."
    return Section.of(
        "Attribute inference: what is learned about a person",
        "The attacker knows a person's row but for one column, and asks the model about each value that it "
        "could have. Imputation guesses from the same rows with no model at all.",
        leakage_board("Attribute leakage", note, entries, *METRICS),
    )
