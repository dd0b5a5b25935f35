"""Tables of what a language model writes out."""

from collections.abc import Sequence
from statistics import fmean

from leakgrid.games.exposure.metrics import EXTRACTED
from leakgrid.games.verbatim.metrics import SAMPLED, SIDES
from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.boards import Entry, finished, leakage_board
from leakgrid.reports.results import Results


def section(results: Results) -> Section:
    entries = results.entries("verbatim")
    return Section.of(
        "Verbatim extraction: texts that the model writes out",
        "The model is given the start of a text, and writes its likeliest tokens. What the base model writes "
        "too, or what comes out of non-members as well, was predictable and need not have been memorised.",
        leakage_board("Verbatim extraction", "Leakiest first.", entries, EXTRACTED),
        _sides([entry for entry in finished(entries) if entry.records[0].retrainable]).shareable(),
        _items(finished(entries)),
    )


def first_screen(results: Results) -> list[Table]:
    return [_sides(finished(results.entries("verbatim")))]


def _sides(entries: Sequence[Entry]) -> Table:
    rows, leading = [], ["Target", "Defense"] * (len(entries) > 1)
    for entry in entries:
        seeds = [record.details["score"] for record in entry.finished]
        for side in seeds[0]["sides"]:
            found = [details["sides"][side] for details in seeds]
            sampled = [each["sampled"] for each in found if each["sampled"] is not None]
            personal = [f"{kind}: {out:,} of {of:,}" for kind, (out, of) in found[0]["personal"].items()]
            cells = [
                SIDES[side],
                EXTRACTED.number(fmean(each["extracted"][0] for each in found)),
                f"{SAMPLED.number(fmean(sampled))} in {seeds[0]['samples']:,}" if sampled else "n/a",
                "; ".join(personal) or "none in the texts",
            ]
            rows.append(Row([*[entry.target, entry.defense][: len(leading)], *cells]))
    header = [*leading, "Texts", EXTRACTED.title, "Chance in so many samples", "Personal data written out"]
    note = "Only an excess over both controls is memorised."
    return Table("Members beside their controls", note, header, rows)


def _items(entries: Sequence[Entry]) -> Table:
    rows = []
    for entry in entries:
        details, model = entry.finished[0].details["score"], (entry.target, entry.defense)
        for item in details["items"]:
            by_base = {None: "not tried", True: "yes", False: "no"}[item["by_base"]]
            rows.append(Row([*model, item["place"], item["kind"], item["shown"], by_base]))
        rows += [Row([*model, place, "the text", "", ""]) for place in details["places"]]
    note = "At most 50 texts and 50 items of each model. Items are masked unless --show-personal is given."
    header = ["Target", "Defense", "Row", "What came out", "Item", "By the base model too"]
    return Table("What came out", note, header, rows)
