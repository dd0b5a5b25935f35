"""The section for given models: what the attacks found, and what was not tried."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from leakgrid.core.metric import ACCURACY, MEMBER_ACCURACY, MEMBER_R2, R2, Metric
from leakgrid.core.notice import WITHHELD
from leakgrid.core.record import Record
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.boards import Entry, finished, first_problem, grouped, measuring, utilities
from leakgrid.reports.results import Question, Results
from leakgrid.reports.standings import standings, worst_case


def findings(results: Results) -> Section:
    """A sweep's settings have a table of their own."""
    results = replace(results, records=[r for r in results.records if r.is_given and not r.is_tried])
    records = results.records
    targets = grouped(records, lambda record: record.target)
    several = len({record.model for record in records}) > 1
    # A column that would say the same in every row is left out.
    first, leading = ["Model"] * (len(targets) > 1), ["Model", "Defense"] * several
    warnings = [(*r.model[: len(first)], warning) for r in records for warning in _warnings(r)]
    skipped = [record for record in records if record.status == "not_applicable"]
    lacks = [(*r.model[: len(leading)], r.attack, str(r.reason)) for r in skipped]
    facts = [(*[name] * len(first), *fact) for name, own in targets.items() for fact in _facts(own).items()]
    note = "No ceiling passes while one of these stands."
    tables = [_table("Warnings", note, [*first, "Warning"], warnings, "unsure")]
    for question in results.questions:
        entries = results.entries(question.game)
        tables += [_ranking(question, entries)] * several + [_attacks(question, entries, leading)]
        tables += question.tables(results)
    tables += [
        _table("Attacks that could not run", "They might find more.", [*leading, "Attack", "Why"], lacks),
        _table("What was audited", "", [*first, "Fact", "Value"], facts),
    ]
    title = f"What does {records[0].target} leak?" if len(targets) == 1 else "What do these models leak?"
    introduction = "An attack shows only what leaks at the least: a low figure is not proof of safety."
    return Section.of(title, introduction, *tables)


def _table(title: str, note: str, header: list[str], rows: Iterable[tuple], tone: Tone = "plain") -> Table:
    """With each row once, though every seed and attack may give it."""
    return Table(title, note, header, [Row(cells, tone) for cells in dict.fromkeys(rows)]).shareable()


def _warnings(record: Record) -> list[str]:
    failure = [f"{record.attack} failed: {record.reason}"] if record.status == "failed" else []
    notices = filter(None, [*record.warnings, record.stored_rows])
    return [*failure, *(f"The set-up is in doubt; {n}." if n == WITHHELD else str(n) for n in notices)]


def _ranking(question: Question, entries: Sequence[Entry]) -> Table:
    metric, models = question.metric, grouped(entries, lambda entry: entry.model)
    worst = {model: worst_case(attacked, metric.column) for model, attacked in models.items()}
    judged = standings([record for entry in entries for record in entry.records], metric)
    verdicts = {each.worst.model: each.verdict for each in judged}
    rows, rank = [], 0
    for model, entry in sorted(worst.items(), key=lambda item: -item[1].mean_or_zero(metric.column)):
        problem = first_problem(models[model])
        rank += not problem
        figures = _show(entry, metric), entry.attack, *map(entry.show, utilities(entries))
        cells = ["unranked" if problem else str(rank), *model, *figures, verdicts[model]]
        rows.append(Row(cells, "unsure" if problem else "plain"))
    useful = [utility.title for utility in utilities(entries)]
    header = ["Rank", "Model", "Defense", metric.title, "Strongest attack", *useful, "Finding"]
    note = "Leakiest first, each by its worst case over the attacks."
    return Table(f"Ranked by {metric.title}", note, header, rows).shareable()


def _attacks(question: Question, entries: Sequence[Entry], leading: Sequence[str]) -> Table:
    gated = [m for m in question.metrics if m.chance is not None and m != question.metric]
    measured = [m for m in gated if not m.needs or measuring(m, entries)]
    metrics = [question.metric, *measured, *question.beside]
    rows = []
    for group in grouped(entries, lambda entry: entry.model).values():
        model = group[0].model[: len(leading)]
        for entry in sorted(finished(group), key=lambda entry: -entry.mean_or_zero(question.metric.column)):
            figures = [_show(entry, metric) for metric in metrics]
            cells = [*model, entry.attack, *figures, f"{entry.finished[0].queries:,}"]
            rows.append(Row(cells, "unsure" if entry.problem else "plain"))
        free = question.model_free
        if free and (baseline := next((entry for entry in group if entry.by_seed(free.column)), None)):
            figures = [_show(baseline, free), *[""] * (len(metrics) - 1)]
            rows.append(Row([*model, "control: the rows alone, no model", *figures, "0"], "control"))
    header = [*leading, "Attack", *(metric.title for metric in metrics), "Queries"]
    return Table(question.title, f"{question.scale} Brackets hold 95% intervals.", header, rows).shareable()


def _show(entry: Entry, metric: Metric) -> str:
    interval = entry.widest_interval(metric)
    bounded = interval and math.isfinite(interval.high)
    return metric.span(interval) if interval and bounded else metric.show(interval)


def _facts(records: Sequence[Record]) -> dict[str, str]:
    facts = {name: str(fact) for record in records for name, fact in record.details.get("audit", {}).items()}
    for sides in ((MEMBER_ACCURACY, ACCURACY), (MEMBER_R2, R2)):
        if record := next((record for record in records if sides[0].column in record.metrics), None):
            inside, outside = (metric.number(float(record.metrics[metric.column])) for metric in sides)
            facts[sides[1].title] = f"{inside} on members, {outside} on non-members"
    for record in records:
        if control := record.details.get("score", {}).get("control"):
            found = ", ".join(f"{column} {figure[0]:.3f}" for column, figure in control.items())
            name = f"Positive control of {record.attack}"
            facts.setdefault(name, f"references in the model's place give {found}")
    return facts
