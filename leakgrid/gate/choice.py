"""Hold a release to the choice that was made: a floor on its accuracy, and a ceiling on its epsilon."""

import math
from collections.abc import Sequence
from functools import partial

from leakgrid.core.metric import ACCURACY, EPSILON
from leakgrid.core.record import SEEDED_CAVEAT, Record
from leakgrid.gate.findings import Cause, Finding
from leakgrid.reports.boards import Entry
from leakgrid.reports.who_pays import to_release
from leakgrid.stats.intervals import Interval


def accuracy(records: Sequence[Record], floor: float) -> Finding:
    """Of one target and defense, by the model that would be released."""
    finding = partial(Finding, *records[0].model, ACCURACY.column, floor)
    model = Entry(*records[0].cell, list({record.seed: record for record in to_release(records)}.values()))
    found = model.widest_interval(ACCURACY)
    if found and found.high < floor:
        return finding("fail", "below the floor", "", found, Cause.INACCURATE)
    if failed := _unfinished(records):
        return finding("inconclusive", failed, "", found, Cause.CRASHED)
    if found is None:
        return finding("inconclusive", "nothing measured its accuracy", cause=Cause.WARNING)
    if found.low >= floor:
        return finding("pass", "above the floor", "", found, Cause.MET)
    reason = "the interval straddles the floor; more evaluation rows or seeds would narrow it"
    return finding("inconclusive", reason, "", found, Cause.STRADDLES)


def epsilon(records: Sequence[Record], ceiling: float) -> Finding:
    """Of one target and defense, by the model that spent most."""
    finding, finished = (
        partial(Finding, *records[0].model, EPSILON.column, ceiling),
        [r for r in records if r.status == "ok"],
    )
    if any(record.guarantee is None for record in finished):
        return finding("fail", Cause.NO_GUARANTEE.value, cause=Cause.NO_GUARANTEE)
    spent = max((record.guarantee.epsilon for record in finished if record.guarantee), default=None)
    found = None if spent is None else Interval(spent, -math.inf, math.inf)
    if spent is not None and spent > ceiling:
        return finding("fail", Cause.ABOVE.value, "", found, Cause.OVERSPENT)
    if failed := _unfinished(records):
        return finding("inconclusive", failed, "", found, Cause.CRASHED)
    for record in finished:
        if gap := gap_in_guarantee(record) or _unstated(record, ceiling):
            return finding("inconclusive", f"below the ceiling, but {gap}", "", found, Cause.WARNING)
    return finding("pass", f"{Cause.BELOW.value}, for one row", "", found, Cause.MET)


def _unfinished(records: Sequence[Record]) -> str | None:
    ran = any(record.status == "ok" for record in records)
    unfinished = [record for record in records if record.status == "failed" or not ran]
    return f"{unfinished[0].attack} did not finish: {unfinished[0].reason}" if unfinished else None


def _unstated(record: Record, ceiling: float) -> str | None:
    if (stated := record.stated_epsilon) is None:
        return "it has a caveat of the defense's own, so what it covers is not known"
    because = f"it follows from the private rows, and is {stated:.3g} in the worst case"
    return f'{because}; set accounting = "data-independent"' if stated > ceiling else None


def gap_in_guarantee(record: Record) -> str | None:
    """Why the epsilon does not hold for the model as it is served, if so."""
    assert record.guarantee
    caveats = record.guarantee.caveat
    if uncovered := [caveat.fields["name"] for caveat in caveats if "name" in caveat.fields]:
        return f"it does not cover {uncovered[0]}, which reads the training rows"
    if SEEDED_CAVEAT in caveats and "path" in record.settings.get("data", {}):
        return "whoever knows the seed can take its noise off; leave the defense's `noise` unset"
    if record.training and record.guarantee.delta * record.training.rows >= 1:
        return f"its delta would let a whole row be published; set delta below 1/{record.training.rows:,}"
    return None
