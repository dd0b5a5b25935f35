"""Each part of a watched loop, with what was found of it."""

from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.results import Results

SHOWN: dict[str, tuple[str, Tone]] = {
    "pass": ("no fault found", "good"),
    "inconclusive": ("inconclusive", "unsure"),
    "fail": ("wrong", "bad"),
}


def tables(results: Results) -> list[Table]:
    rows = [
        Row([check["part"], SHOWN[check["outcome"]][0], check["finding"]], SHOWN[check["outcome"]][1])
        for record in results.of_game("dp-training")
        for check in record.details.get("score", {}).get("checks", ())
    ]
    note = "Mend what is wrong and watch again: one fault can hide another."
    return [Table("The parts of the loop", note, ["Part", "Result", "Finding"], rows)]


def section(results: Results) -> Section:
    """All of it is on the first screen."""
    return Section("", "")
