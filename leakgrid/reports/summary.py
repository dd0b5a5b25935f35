"""For each kind of leak, the figures behind each defense's verdict."""

import math
from collections.abc import Sequence

from leakgrid.core.metric import ACCURACY
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import grouped
from leakgrid.reports.overview import standings_by_question
from leakgrid.reports.plots import MARKERS, panels, report_style, shared_legend, wrapped
from leakgrid.reports.results import Question, Results
from leakgrid.reports.standings import Standing

MOST_TARGETS_DRAWN = 12


def section(results: Results) -> Section:
    tables = [_table(question, found) for question, found in standings_by_question(results)]
    return Section.of(
        "Which defense helped, and at what cost?",
        "Each defense is judged by the attack that got the most out of it, against the same model "
        "undefended and against an untrained control that never saw the data. An attack shows only what "
        "leaks at the least: a low figure is not proof of safety.",
        unfinished(results, "failed"),
        *tables,
    )


def trade_offs(results: Results) -> Section:
    pictures = [_trade_off(question, found) for question, found in standings_by_question(results)]
    return Section.of("Utility against leakage", "", *pictures)


def skipped(results: Results) -> Section:
    return Section.of("Not tested", "", unfinished(results, "not_applicable"))


def _table(question: Question, found: Sequence[Standing]) -> Table:
    header = ["Target", "Defense", "Verdict", question.metric.title]
    header += ["Accuracy", "Cost in accuracy", "ε", "Strongest attack"]
    rows = []
    for standing in found:
        worst = standing.worst
        figures = worst.show(question.metric), worst.show(ACCURACY), standing.cost
        cells = [worst.target, worst.defense, standing.verdict, *figures, worst.epsilon, worst.attacker]
        rows.append(Row(cells, standing.tone))
    return Table(question.title, question.scale, header, rows).shareable()


def unfinished(results: Results, status: str) -> Table:
    cells = grouped((r for r in results.records if r.status == status), lambda r: (r.cell, str(r.reason)))
    rows = [
        Row([*cell, ", ".join(str(record.seed) for record in records), reason], "unsure")
        for (cell, reason), records in cells.items()
    ]
    title = "Cells that failed" if status == "failed" else "Pairings that do not apply"
    note = "These say nothing about leakage."
    return Table(title, note, ["Target", "Defense", "Attack", "Seeds", "Why"], rows).shareable()


@report_style()
def _trade_off(question: Question, found: Sequence[Standing]) -> Picture | None:
    entries = [standing.worst for standing in found if standing.worst.finished and not standing.worst.problem]
    by_target = list(grouped(entries, lambda entry: entry.target).items())[:MOST_TARGETS_DRAWN]
    if not by_target:
        return None
    defenses, metric = list(dict.fromkeys(entry.defense for entry in entries)), question.metric
    figure, all_axes = panels(len(by_target))
    for axes, (target, group) in zip(all_axes, by_target, strict=True):
        for entry in group:
            accuracy, leakage = entry.interval("accuracy"), entry.interval(metric.column)
            if accuracy is None or leakage is None:
                continue
            if entry.is_control:
                axes.axhline(leakage.value, color="0.4", linestyle="--", label=f"{entry.defense} (control)")
                continue
            place = defenses.index(entry.defense)
            ends = max(leakage.low, metric.least), min(leakage.high, metric.most)
            error = [[abs(end - leakage.value)] for end in ends] if math.isfinite(leakage.high) else None
            style = {"fmt": MARKERS[place % 5], "color": f"C{place % 9}", "label": entry.defense}
            axes.errorbar(100 * accuracy.value, leakage.value, error, capsize=2, **style)  # type: ignore[arg-type]
        axes.set(title=wrapped(target), xlabel="Accuracy (%)", ylabel=metric.title)
        axes.ticklabel_format(useOffset=False)
        if metric.percent:
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:zg}%")
        left, right = axes.get_xlim()
        axes.set_xlim(left - 0.5, right + 0.5)  # Or a hundredth of a point would look like a gulf.
    shared_legend(figure)
    note = "Each defense's worst case over the attacks. Lower and further right is better."
    if any(entry.records[0].baseline for entry in entries):
        note += " A defense with features of its own, as PATE has, must be read against its baseline."
    return Picture.of(f"Accuracy against {metric.title}", note, figure).shareable()
