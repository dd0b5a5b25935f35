"""What each figure means, beside the tables that show it and once more at the end."""

from collections.abc import Mapping, Sequence

from leakgrid.core.metric import ACCURACY, EPSILON, R2
from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.results import Question

TERMS = {
    "Rank": "The order of the means. Neighbours may not differ beyond noise, so read the intervals.",
    "Cost in accuracy": "The accuracy given up, against the same model and features without the defense.",
    "Queries": "The number of rows that the attacker sent to the model.",
}


def meanings(questions: Sequence[Question]) -> dict[str, str]:
    """By the heading of a column."""
    metrics = [*(metric for question in questions for metric in question.metrics), ACCURACY, R2, EPSILON]
    return {metric.title: metric.meaning for metric in metrics if metric.meaning} | TERMS


def explained(table: Table, known: Mapping[str, str]) -> dict[str, str]:
    in_header = {heading: known[heading] for heading in table.header if heading in known}
    return in_header | {metric.title: metric.meaning for metric in table.figures if metric.meaning}


def section(sections: Sequence[Section], known: Mapping[str, str]) -> Section:
    tables = [block for each in sections for block in each.blocks if isinstance(block, Table)]
    used = dict(pair for table in tables for pair in explained(table, known).items())
    rows = [Row(pair) for pair in sorted(used.items(), key=lambda pair: pair[0].lower())]
    table = Table("Figures", "", ["Figure", "Meaning"], rows, prose=True).shareable()
    return Section.of("What the figures mean", "", table)
