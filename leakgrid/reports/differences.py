"""When two models differ beyond noise, and what a defense costs against a model that is like it."""

import math
from collections.abc import Sequence

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import AS_GIVEN, UNDEFENDED, Record
from leakgrid.reports.boards import Entry, paired_difference
from leakgrid.stats.intervals import Interval, difference_interval

NEGLIGIBLE_COST = 0.005


def differ(first: Entry, second: Entry, metric: Metric) -> bool:
    """Beyond the noise of the seeds and of the rows. A few seeds that happen to agree prove nothing."""
    change = paired_difference(first, second, metric.column)
    if change is None or _holds_zero(change) or is_negligible(change, metric):
        return False
    ours, theirs = (entry.interval_over_rows(metric.column) for entry in (first, second))
    return not (ours and theirs and _holds_zero(difference_interval(ours, theirs)))


def above_control(entry: Entry, control: Entry, metric: Metric) -> bool:
    """Surely above what no leakage scores.

    An untrained network favours classes at random, and its noise must not hide a steady figure. So it is
    enough to be clear of the control's highest seed, or of the figure's own chance where that is measured.
    """
    excess, own = paired_difference(entry, control, metric.column), entry.widest_interval(metric)
    if excess is None or own is None or math.isinf(excess.high):
        return False
    floors = control.by_seed(metric.column), entry.by_seed(metric.by_chance)
    floor = min(max(by_seed.values()) for by_seed in floors if by_seed)
    return excess.low > 0 or own.low > floor + (metric.drift.negligible if metric.drift else 0)


def is_negligible(change: Interval, metric: Metric) -> bool:
    return bool(metric.drift and abs(change.value) <= metric.drift.negligible)


def baseline_of(record: Record) -> str:
    """The defense whose accuracy this one's is measured against."""
    return record.baseline or (AS_GIVEN if record.is_given else UNDEFENDED)


def like_for_like(entry: Entry, among: Sequence[Entry]) -> Entry | None:
    """The same target without the defense, but with any advantage that came with it."""
    name = baseline_of(entry.records[0])
    names = (name, UNDEFENDED) if name == AS_GIVEN else (name,)
    alike = [other for other in among if other.target == entry.target and other.defense in names]
    return max(alike, key=lambda other: len(other.finished), default=None)


def accuracy_cost(entry: Entry, among: Sequence[Entry]) -> str:
    """In words. The entries must be of one game, since each game chooses its own training rows."""
    baseline, wanted = like_for_like(entry, among), baseline_of(entry.records[0])
    if entry.is_control or (baseline and baseline.defense == entry.defense):
        return ""
    if baseline is None:
        return "" if wanted == AS_GIVEN else f"unknown without the defense {wanted}"
    cost = show_points(paired_difference(baseline, entry, ACCURACY.column), noiseless=entry.is_given)
    return f"{cost} against {wanted}" if cost and wanted not in (UNDEFENDED, AS_GIVEN) else cost


def show_points(paid: Interval | None, *, noiseless: bool = False) -> str:
    """
    >>> costs = Interval(0.03, 0.02, 0.04), Interval(0.006, -0.01, 0.02), Interval(0.1, -0.1, 0.3)
    >>> list(map(show_points, costs))
    ['3.0 points', 'no difference', 'no difference beyond noise (10.0 ± 20.0 points)']
    """
    if paid is None:
        return ""
    points = f"{100 * paid.value:.1f} points" if paid.value > 0 else f"gains {-100 * paid.value:.1f} points"
    if abs(paid.value) < NEGLIGIBLE_COST:
        return "no difference"
    if math.isinf(paid.high):
        return points if noiseless else f"{points} on one seed"
    if not _holds_zero(paid):
        return points
    if abs(paid.value) < 2 * NEGLIGIBLE_COST:
        return "no difference"
    half = paid.high - paid.value
    return f"no difference beyond noise ({100 * paid.value:.1f} ± {100 * half:.1f} points)"


def _holds_zero(interval: Interval) -> bool:
    return interval.low <= 0 <= interval.high
