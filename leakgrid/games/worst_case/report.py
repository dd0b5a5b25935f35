"""The board that ranks defenses by their worst case."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from leakgrid.core.metric import ACCURACY
from leakgrid.core.record import Record
from leakgrid.games.membership.metrics import AUC, TPR_AT_1PCT
from leakgrid.games.worst_case.canaries import KINDS
from leakgrid.games.worst_case.metrics import ORDINARY, WORST_AUC, WORST_TPR
from leakgrid.reports.blocks import Section
from leakgrid.reports.boards import Entry, board, columns_of, grouped, spans_of
from leakgrid.reports.results import Results
from leakgrid.reports.standings import worst_case

AS_WORST = dict(zip(AUC.ends + TPR_AT_1PCT.ends, WORST_AUC.ends + WORST_TPR.ends, strict=True))


def with_canaries(records: Sequence[Record]) -> list[Record]:
    """With the gate's companion attacks on the same models, since ordinary rows are one of the kinds."""
    own = [record for record in records if record.settings.get("attack", {}).get("worst_case") is True]
    models = {record.cell[:2] for record in own if record.status != "not_applicable"}
    companions = [r for r in records if r.added and r.game == "membership" and r.cell[:2] in models]
    return own + [_as_worst(record) for record in companions]


def _as_worst(record: Record) -> Record:
    worst = {AS_WORST[column]: value for column, value in record.metrics.items() if column in AS_WORST}
    return record.model_copy(update={"metrics": record.metrics | worst})


def contradicts(record: Record) -> bool:
    """Under a true guarantee, no attack finds more than e^epsilon times its false rate, plus delta."""
    found, guarantee = record.interval(WORST_TPR.column), record.guarantee
    if not (found and guarantee) or "persons" in record.details["score"]:  # A person's rows leak together.
        return False
    return found.low > 0.01 * math.exp(min(guarantee.epsilon, 100)) + guarantee.delta


def section(results: Results) -> Section:
    entries = results.entries("worst-case")
    strongest = [_strongest(group) for group in grouped(entries, lambda e: (e.target, e.defense)).values()]
    ranking = board(
        "Defenses by their worst case",
        "Safest first, each under the attack that found the most. Intervals are over the canaries and the "
        "models, or over the seeds if that is wider. The plain AUC and rate are on ordinary rows.",
        strongest,
        lambda entry: entry.mean(WORST_TPR.column),
        spans_of(WORST_TPR, WORST_AUC) | columns_of(TPR_AT_1PCT, AUC, ACCURACY),
    )
    by_kind = board(
        "By kind of canary",
        "Members found at 1% false, as a mean over the seeds.",
        [entry for entry in entries if not entry.records[0].added],
        lambda entry: entry.mean(WORST_TPR.column),
        {kind.capitalize(): partial(_found, kind=kind) for kind in (*KINDS, ORDINARY)},
    )
    return Section.of(
        "The worst case: canaries among the training rows",
        "An average hides the people whose rows are unusual. Canaries stand in for them: rows with a wrong "
        "label, wrongly labelled copies of training rows, and rows unlike any other.",
        ranking.shareable(),
        by_kind.shareable(),
    )


def _strongest(attacks: Sequence[Entry]) -> Entry:
    """A defense is not ranked by its weaker attacks if another one broke down."""
    return next((entry for entry in attacks if entry.problem), worst_case(attacks, WORST_TPR.column))


def _found(entry: Entry, kind: str) -> str:
    rates = [record.details["score"]["kinds"][kind][WORST_TPR.column][0] for record in entry.finished]
    return WORST_TPR.number(fmean(rates)) if rates else "failed"
