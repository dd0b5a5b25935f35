"""From records to the rows of `scorecard.csv`, from which the rest of the scorecard is made."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from leakgrid.core.component import PLUG_IN
from leakgrid.core.metric import ACCURACY, COMMONEST, ENDS, Metric
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.reports.boards import Entry, applicable, entries_of, grouped, measuring
from leakgrid.reports.results import PROTOCOL, Question
from leakgrid.reports.who_pays import loses_most, to_release
from leakgrid.stats.intervals import Interval, mean_interval

LEADING = ("target", "defense", "published", "accuracy", "epsilon")
NUMBERS = (*ACCURACY.ends[1:], COMMONEST.column)
WORDS = ("accuracy_of", "other_models", "epsilon_caveat", "loses_most", "outside_data", "unranked", PROTOCOL)
LOWER_BOUND = "_is_lower_bound"


def in_order(questions: Sequence[Question]) -> list[Question]:
    """Those that measure a leak. A target's defenses are ranked by the first that it was asked."""
    return sorted((q for q in questions if q.metric.chance is not None), key=lambda q: not q.about_records)


def shown(question: Question) -> list[Metric]:
    return [question.metric, *question.on_scorecard, *filter(None, [question.query_cost])]


def rows_of(records: Sequence[Record], questions: Sequence[Question]) -> pd.DataFrame:
    questions, rows = in_order(questions), []
    for of_target in grouped(records, lambda record: record.target).values():
        asked = [question for question in questions if question.answers(applicable(of_target))]
        by_defense = grouped(of_target, lambda record: record.defense)
        rows += [_row(own, by_defense.get(UNDEFENDED, []), asked) for own in by_defense.values() if asked]
    frame = pd.DataFrame(rows)
    figures = dict.fromkeys(
        m.column + end for q in questions for m in _all(q) for end in (*ENDS, LOWER_BOUND)
    )
    rest = [
        column for column in (*figures, *NUMBERS, *WORDS) if column in frame and frame[column].notna().any()
    ]
    return frame.reindex(columns=[*LEADING, *rest])


def _all(question: Question) -> list[Metric]:
    return [*shown(question), *(metric for metric in question.metrics if metric.chance is not None)]


def _row(
    records: Sequence[Record], undefended: Sequence[Record], asked: Sequence[Question]
) -> dict[str, Any]:
    first, undefended = records[0], applicable(undefended)
    row: dict[str, Any] = {"target": first.target, "defense": first.defense, "published": False}
    row |= {"outside_data": first.outside_data or None, PROTOCOL: first.protocol or None}
    if not (records := applicable(records)):
        return row | {"unranked": f"it does not apply: {first.reason}"}
    for question in asked:
        entries = entries_of(question.answers(records))
        # With an attack missing, the worst of the others would understate the leak.
        if all(entry.finished == entry.records for entry in entries):
            for metric in _all(question):
                worst = _cost(entries, metric) if metric == question.query_cost else _worst(entries, metric)
                row |= worst if worst.get(metric.column, 0) >= row.get(metric.column, -math.inf) else {}

    # The accuracy that goes with the ranking figure: games train their models on different rows.
    ranked = to_release(asked[0].answers(records)) or to_release(records)
    model = Entry(*first.cell, list({record.seed: record for record in ranked}.values()))
    if accuracy := model.widest_interval(ACCURACY):
        row |= _columns(ACCURACY, accuracy) | {COMMONEST.column: model.mean(COMMONEST.column)}
        unknown = "as given" if first.is_given else "that the first measure was taken on"
        row["accuracy_of"] = f"trained on {ranked[0].training}" if ranked[0].training else unknown
        row["other_models"] = _other_models(records, ranked[0], asked) or None
    if guarantees := [record.guarantee for record in records if record.guarantee]:
        greatest = max(guarantees, key=lambda guarantee: guarantee.epsilon)
        claimed = ["the plug-in's own claim"] * (PLUG_IN in first.settings.get("training", {}))
        caveats = ", ".join([*claimed, *map(str, greatest.caveat)])
        row |= {"epsilon": greatest.epsilon, "epsilon_caveat": caveats or None}
    if ranked and ranked[0].details.get("utility", {}).get("own_data") and not first.is_control:
        row["loses_most"] = None if first.defense == UNDEFENDED else loses_most(ranked, undefended) or None
    return row | {"unranked": next(_against_a_rank(records, undefended, model, asked[0]), None)}


def _other_models(records: Sequence[Record], ranked: Record, asked: Sequence[Question]) -> str:
    """Says which measures come from a model with other training rows, and so with another accuracy."""
    titles: dict[str, list[str]] = {}
    for question in asked:
        for record in to_release(question.answers(records))[:1]:
            if str(record.training) != str(ranked.training):
                titles.setdefault(str(record.training), []).append(question.metric.title)
    return " ".join(f"A model trained on {rows} gives {' and '.join(some)}." for rows, some in titles.items())


def _against_a_rank(
    records: Sequence[Record], undefended: Sequence[Record], model: Entry, lead: Question
) -> Iterator[str]:
    yield from (f"{record.attack} did not finish" for record in records if record.status == "failed")
    if records[0].is_control:
        yield "the control"
    yield from (record.warning for record in records if record.warning)
    if any(record.refutes_its_guarantee or lead.contradicts(record) for record in records):
        yield "an attack contradicts its ε"
    if records[0].stored_rows:
        yield "its file holds training rows"
    accuracy, commonest = model.interval_over_rows(ACCURACY.column), model.mean(COMMONEST.column)
    if accuracy and commonest is not None and accuracy.low <= commonest:
        yield "it is not surely more accurate than always guessing the commonest class"
    faced, due = (
        {(r.attack, r.seed) for r in lead.answers(side) if r.access != "white-box"}
        for side in (records, undefended)
    )
    if not faced or due - faced:
        yield "it did not face every attack on every seed"


def _worst(entries: Sequence[Entry], metric: Metric) -> dict[str, Any]:
    if not (measured := measuring(metric, entries)):
        return {}
    worst = (min if metric.lower_is_worse else max)(
        measured, key=lambda entry: entry.mean_or_zero(metric.column)
    )
    interval = worst.widest_interval(metric)
    assert interval is not None
    return _columns(metric, interval, worst.is_lower_bound(metric.column))


def _cost(entries: Sequence[Entry], metric: Metric) -> dict[str, Any]:
    """Of the cheapest attack. A seed that fell short counts all its queries, which makes a lower bound."""

    def costs(entry: Entry) -> list[float]:
        return [float(record.metrics.get(metric.column, record.queries or 0)) for record in entry.finished]

    black_box = [entry for entry in entries if entry.records[0].access != "white-box"]
    if not (reached := measuring(metric, black_box)):
        return {f"{metric.column}_low": max(map(fmean, map(costs, black_box)))} if black_box else {}
    best = min(reached, key=lambda entry: fmean(costs(entry)))
    return _columns(metric, mean_interval(costs(best)), len(best.by_seed(metric.column)) < len(best.finished))


def _columns(metric: Metric, interval: Interval, is_lower_bound: bool = False) -> dict[str, Any]:
    value, low, high = interval
    most = math.inf if value > metric.most else metric.most
    # Seeds that happen to agree give no interval: none found of 24 is not surely none.
    known = low < high < math.inf
    figure = Interval(value, max(low, metric.least), min(high, most)) if known else value
    return metric.columns(figure) | ({metric.column + LOWER_BOUND: 1.0} if is_lower_bound else {})
