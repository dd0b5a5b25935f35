"""Each defense against each kind of leak, and what it costs: as one table, in detail, and in a terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from leakgrid.core.metric import ACCURACY
from leakgrid.core.record import AS_GIVEN, UNDEFENDED
from leakgrid.reports.blocks import Picture, Row, Section, Table, Tone
from leakgrid.reports.boards import grouped
from leakgrid.reports.plots import accuracy_and_leakage, panels, report_style, shared_legend
from leakgrid.reports.results import Question, Results
from leakgrid.reports.standings import Standing, standings

IN_WORDS = {UNDEFENDED: "No defense", AS_GIVEN: "As given"}
StandingsByQuestion = list[tuple[Question, list[Standing]]]
MOST_TARGETS_DRAWN = 12


def standings_by_question(results: Results) -> StandingsByQuestion:
    """A sweep's settings have a table of their own, and a figure that takes no ceiling is no leak."""
    results = replace(results, records=[record for record in results.records if not record.is_tried])
    return [
        (question, [_with_stored_rows(each, question) for each in standings(records, question.metric)])
        for question in results.questions
        if question.metric.chance is not None and (records := results.of_game(question.game))
    ]


def _with_stored_rows(standing: Standing, question: Question) -> Standing:
    if question.about_records and standing.worst.records[0].stored_rows:
        return replace(standing, verdict="Leaks: its file holds training rows", tone="bad", leaks=True)
    return standing


def matrix(found: StandingsByQuestion) -> Table:
    """A row for each defense. If some kind of leak was tried on several models, one for each model too."""
    found = [(q, judged) for q, all_ in found if (judged := [s for s in all_ if not s.worst.is_control])]
    by_model = any(len({s.worst.target for s in judged}) > 1 for _, judged in found)
    models = short_names(s.worst.target for _, judged in found for s in judged)
    columns = [{(s.worst.target * by_model, s.worst.defense): s for s in judged} for _, judged in found]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = []
    for target, defense in (key for group in grouped(keys, lambda key: key[0]).values() for key in group):
        names = [*[models.get(target, "")] * by_model, IN_WORDS.get(defense, defense)]
        cells: list[tuple[str, Tone]] = [(name, "plain") for name in names]
        cells += [_cell(column.get((target, defense))) for column in columns]
        rows.append(Row([text for text, _ in cells], tones=[tone for _, tone in cells]))
    note = (
        "Each defense is judged by the attack that got the most out of it. An attack shows that something "
        "leaks, never that nothing does."
    )
    if len(models) > 1 and not by_model:
        tested = (f"{question.game} on {models[judged[0].worst.target]}" for question, judged in found)
        note += f" The tests were {', '.join(tested)}."
    header = [*["Model"] * by_model, "Defense", *(question.title for question, _ in found)]
    figures = [question.metric for question, _ in found]
    return Table("Defenses against kinds of leak", note, header, rows, True, figures).shareable()


def _cell(standing: Standing | None) -> tuple[str, Tone]:
    if standing is None:
        return "Not tested", "control"
    facts = {standing.metric.title: standing.figure, "Cost in accuracy": standing.cost}
    lines = [f"{standing.verdict}.", *(f"{name}: {fact}." for name, fact in facts.items() if fact)]
    return "\n".join(lines), standing.tone


def compact_tables(found: StandingsByQuestion) -> list[Table]:
    """The same for a terminal, where a table for each kind of leak fits and one column for each does not."""
    everyone = [standing.worst for _, all_ in found for standing in all_]
    models, defenses = short_names(e.target for e in everyone), short_names(e.defense for e in everyone)
    tables = []
    for question, all_ in found:
        for target, group in grouped(all_, lambda standing: standing.worst.target).items():
            rows, note = [], f"{question.metric.title} of {models[target]}"
            for standing in group:
                worst, name = standing.worst, defenses[standing.worst.defense]
                if standing.tone == "control":
                    note += f" ({name} control: {standing.figure})"
                    continue
                accuracy = worst.mean(worst.utility.column)
                useful = "" if accuracy is None else f"accuracy {worst.utility.number(accuracy)}"
                cost = f"costs {standing.cost}" if standing.cost[:1].isdigit() else standing.cost
                rows.append(Row([name, standing.figure, standing.verdict, cost or useful], standing.tone))
            tables.append(Table(question.title, note, [], rows))
    return tables


def legend(found: StandingsByQuestion) -> list[str]:
    """The defenses that the compact tables shorten, and their guarantees."""
    everyone = [standing.worst for _, all_ in found for standing in all_]
    short, lines = short_names(entry.defense for entry in everyone), []
    for defense, entries in grouped(everyone, lambda entry: entry.defense).items():
        spent = [(r.guarantee.epsilon, e.epsilon) for e in entries for r in e.finished if r.guarantee]
        if spent or short[defense] != defense:
            lines.append(f"Defense: {defense}" + (f", with ε {max(spent)[1]}" if spent else ""))
    return lines


def short_names(labels: Iterable[str]) -> dict[str, str]:
    """Without their settings, wherever that still tells them apart.

    >>> list(short_names(["mlp1(epochs=2)/mnist", "top-k(k=1)", "top-k(k=3)"]).values())
    ['mlp1/mnist', 'top-k(k=1)', 'top-k(k=3)']

    >>> list(short_names(["work (old)/mine.py:Cutoff(least=0.2)"]).values())
    ['work (old)/mine.py:Cutoff']

    Once one model shows its data's settings, all on that data do, or a bare name would mean two things.

    >>> list(short_names(["lstm/text", "lstm/text(characters=9)", "gru/text(characters=9)"]).values())
    ['lstm/text', 'lstm/text(characters=9)', 'gru/text(characters=9)']
    """
    short = {label: re.sub(r"\(\w+=[^()]*\)", "", label) for label in labels}
    spelt_out = {name.rpartition("/")[2] for name, count in Counter(short.values()).items() if count > 1}
    return {label: label if name.rpartition("/")[2] in spelt_out else name for label, name in short.items()}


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
    figure, all_axes = panels(len(by_target))
    metric = question.metric
    for axes, (target, group) in zip(all_axes, by_target, strict=True):
        pairs = {
            entry.defense: (entry.mean(ACCURACY.column), entry.interval(metric.column)) for entry in group
        }
        points = {name: (right, leak) for name, (right, leak) in pairs.items() if right is not None and leak}
        accuracy_and_leakage(axes, target, metric, points)
    shared_legend(figure)
    note = "Each defense's worst case over the attacks. Lower and further right is better."
    if any(entry.records[0].baseline for entry in entries):
        note += " A defense with features of its own, as PATE has, must be read against its baseline."
    return Picture.of(f"Accuracy against {metric.title}", note, figure).shareable()
