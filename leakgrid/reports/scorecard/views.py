"""The scorecard as tables, a plot and files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from leakgrid.core.metric import ACCURACY, COMMONEST, EPSILON, Metric
from leakgrid.reports import render
from leakgrid.reports.blocks import Picture, Row, Section, Table, Tone
from leakgrid.reports.boards import entries_of, grouped
from leakgrid.reports.folder import SCORECARD_MARKDOWN, SCORECARD_TEX
from leakgrid.reports.overview import MOST_TARGETS_DRAWN, short_names
from leakgrid.reports.plots import accuracy_and_leakage, panels, report_style, shared_legend
from leakgrid.reports.results import PROTOCOL, Results, Sheet
from leakgrid.reports.scorecard.card import Board, Line, Scorecard, interval_of, is_control, is_left_out
from leakgrid.reports.scorecard.rows import LEADING, LOWER_BOUND, in_order
from leakgrid.stats.intervals import Interval

NOT_RUN = "—"
WORDS = {"loses_most": "Loses most", "outside_data": "Outside data", "unranked": "Not ranked"}
INTRODUCTION = (
    "Each figure is the worst that any attack reached, with its 95% interval. "
    "A dash stands for what was not run. A low figure is not proof of safety."
)
LEFT_OUT = " The entered attack is no part of the protocol, and has only its own table."
SHEET = Sheet("scorecard.csv", LEADING, lambda results: (card := Scorecard.of(results)) and card.frame)


def section(results: Results, card: Scorecard, *, drawn: bool = True) -> Section:
    tables = [_table(card, board, _with_interval).shareable() for board in card.boards]
    picture = _picture(card.boards[:MOST_TARGETS_DRAWN]) if drawn else None
    return Section.of("Scorecard", _introduction(results), picture, *tables, _entered_attacks(results))


def files(results: Results, card: Scorecard) -> dict[str, str]:
    tables = [_table(card, board, _with_interval, words_below=True) for board in card.boards]
    for_paper = [replace(each, note=f"{_introduction(results)} {each.note}") for each in tables]
    return {
        SCORECARD_MARKDOWN: render.markdown(results.title, [section(results, card, drawn=False)]),
        SCORECARD_TEX: render.latex([each for each in (*for_paper, _entered_attacks(results)) if each.rows]),
    }


def for_a_terminal(results: Results, card: Scorecard) -> list[Table]:
    """Without the intervals, for which a terminal is too narrow. Each note holds a conclusion a line."""
    names, tables = short_names(board.target for board in card.boards), []
    for board in card.boards:
        table, notes = _table(card, board, _plain), "\n".join(card.conclusions(board))
        tables.append(replace(table, title=f"Scorecard of {names[board.target]}", note=notes))
    return [table for table in (*tables, _entered_attacks(results)) if table.rows]


def _introduction(results: Results) -> str:
    return INTRODUCTION + LEFT_OUT * any(map(is_left_out, results.records))


def _table(
    card: Scorecard, board: Board, show: Callable[[Line, Metric], str], *, words_below: bool = False
) -> Table:
    lines, rows = board.lines, []
    words = [key for key in WORDS if any(key in line for line in lines if not is_control(line))]
    columns, notes = [] if words_below else words, [*card.conclusions(board), *_remarks(board)]
    for key in words if words_below else ():
        told = [f"{line['defense']} ({line[key]})" for line in lines if key in line and not is_control(line)]
        notes.append(f"{WORDS[key]}: {'; '.join(told)}.")
    for line in lines:
        name = line["defense"] + " [run here]" * (board.has_published and not line["published"])
        epsilon = (
            EPSILON.number(line["epsilon"])
            if "epsilon" in line
            else "none"
            if "accuracy" in line
            else NOT_RUN
        )
        cells = [name, show(line, ACCURACY), epsilon, *(show(line, metric) for metric in board.metrics)]
        tone: Tone = "control" if is_control(line) else "unsure" if "unranked" in line else "plain"
        rows.append(Row([*cells, *(line.get(key, "") for key in columns)], tone))
    header = ["Defense", *(metric.title for metric in (ACCURACY, EPSILON, *board.metrics))]
    header += [WORDS[key] for key in columns]
    return Table(f"Scorecard of {board.target}", " ".join(notes), header, rows)


def _remarks(board: Board) -> list[str]:
    lines = board.lines

    def distinct(column: str) -> dict[str, list[Line]]:
        return grouped((line for line in lines if column in line), lambda line: line[column])

    def about(some: Sequence[Line], column: str) -> str:
        """Nothing, if they are all that have the column."""
        names = dict.fromkeys(line["defense"] for line in some)
        others = {line["defense"].partition("(")[0] for line in lines if line["defense"] not in names}
        short = dict.fromkeys(name if (kind := name.partition("(")[0]) in others else kind for name in names)
        return f" of {', '.join(short)}" * (len(distinct(column)) > 1)

    found = [
        f"The accuracy{about(some, 'accuracy_of')} is that of the model {model}."
        for model, some in distinct("accuracy_of").items()
    ]
    found += filter(None, [lines[0].get("other_models")])
    if COMMONEST.column in lines[0]:
        found.append(
            f"Always guessing the commonest class gives {COMMONEST.number(lines[0][COMMONEST.column])}."
        )
    for caveat, some in distinct("epsilon_caveat").items():
        found.append(f"The ε{about(some, 'epsilon_caveat')} has a caveat: {caveat}.")
    if board.has_published:
        found.append("Rows that were not run here are the published ones.")
    return found + [f"The protocol is {protocol}." for protocol in distinct(PROTOCOL)]


def _plain(line: Line, metric: Metric) -> str:
    if metric.column in line:
        return "≥ " * (metric.column + LOWER_BOUND in line) + metric.number(line[metric.column])
    least = line.get(f"{metric.column}_low")
    return NOT_RUN if least is None else f"over {metric.number(least)}"


def _with_interval(line: Line, metric: Metric) -> str:
    if (interval := interval_of(line, metric)) is None:
        return _plain(line, metric)
    low, high = (metric.number(end).removesuffix("%") for end in interval[1:])
    return f"{_plain(line, metric)}\n({low} to {high})"


def _entered_attacks(results: Results) -> Table:
    rows = []
    for question in in_order(results.questions):
        records = results.of_game(question.game)
        entries = entries_of(records) if any(record.entered for record in records) else []
        metric = question.metric
        for entry in sorted(entries, key=lambda e: (e.is_control, e.model, -e.mean_or_zero(metric.column))):
            found, queries = entry.widest_interval(metric), max(r.queries or 0 for r in entry.records)
            figure = metric.span(found) if found and math.isfinite(found.high) else entry.show(metric)
            name = entry.attacker + " [entered]" * entry.records[0].entered
            cells = [entry.defense, name, metric.title, figure, f"{queries:,}", entry.problem or ""]
            rows.append(Row(cells, "unsure" if entry.problem else "control" if entry.is_control else "plain"))
    note = "The strongest first."
    header = ["Defense", "Attack", "Measure", "Figure", "Queries", "Warning"]
    return Table("The entered attack beside the others", note, header, rows)


@report_style()
def _picture(boards: Sequence[Board]) -> Picture | None:
    if not (boards := [board for board in boards if board.metrics]):
        return None
    figure, all_axes = panels(len(boards), *((3.6, 3.0) if boards[1:] else (5.6, 4.2)))
    for axes, board in zip(all_axes, boards, strict=True):
        metric, points = board.metrics[0], {}
        for line in board.lines:
            if line.keys() >= {"accuracy", metric.column} and (is_control(line) or "unranked" not in line):
                figure_alone = Interval(*[line[metric.column]] * 3)
                points[line["defense"]] = line["accuracy"], interval_of(line, metric) or figure_alone
        own = [line["defense"] for line in board.lines if not line["published"]]
        accuracy_and_leakage(axes, board.target, metric, points, own if board.has_published else ())
    shared_legend(figure)
    note = "Lower and further right is better. A defense that is not ranked is left out."
    note += " A ring marks what was run here." * boards[0].has_published
    return Picture.of("Accuracy against leakage", note, figure).shareable()
