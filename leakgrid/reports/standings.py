"""Did a defense help, and at what cost? Judged on its worst attack, and never from missing evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.core.record import AS_GIVEN, CONTROL, UNDEFENDED, Record
from leakgrid.reports.blocks import Tone
from leakgrid.reports.boards import Entry, entries_of, first_problem, grouped, paired_difference
from leakgrid.stats.intervals import Interval, difference_interval

NO_GAIN, SMALL_GAIN = 0.05, 0.25
"""Shares of the leakage. A change below the first is no difference, and below the second little help."""
NEGLIGIBLE_COST = 0.005

MORE_SEEDS = "Add seeds to the grid, as in seeds = [0, 1, 2, 3, 4]."
ADD_CONTROL = f"Add the defense {CONTROL} to the grid, with the same attacks and seeds."
MEND = "Mend the cause that the verdict names."
MEND_WARNINGS = "Mend the cause of each warning."
STRONGER = "Give the attacks more queries or references, or add seeds."
NOT_FOUND = "Not found by these attacks"


@dataclass(frozen=True)
class Judgement:
    verdict: str
    tone: Tone
    advice: str = ""
    """What would settle it, if it is unsure."""
    leaks: bool = False


@dataclass(frozen=True, kw_only=True)
class Standing(Judgement):
    """One defense on one target, in one game."""

    metric: Metric
    worst: Entry
    """The attack that found the most."""
    cost: str
    """In accuracy."""

    @property
    def figure(self) -> str:
        """That attack's mean, or nothing."""
        mean, saturated = self.worst.mean(self.metric.column), self.worst.is_lower_bound(self.metric.column)
        return "" if mean is None else "≥ " * saturated + self.metric.number(mean)


def worst_case(entries: Sequence[Entry], column: str) -> Entry:
    return max(entries, key=lambda entry: (bool(entry.finished), entry.mean_or_zero(column)))


def standings(records: Sequence[Record], metric: Metric) -> list[Standing]:
    """For each target: undefended first, then the defenses from least leaky, then the control."""
    found = []
    for entries in grouped(entries_of(records), lambda entry: entry.target).values():
        by_defense = grouped(entries, lambda entry: entry.defense)
        undefended = by_defense.get(UNDEFENDED) or by_defense.get(AS_GIVEN, [])
        of_target = []
        for attacked in by_defense.values():
            worst = worst_case(attacked, metric.column)
            if worst.is_given:
                judgement = _of_given(attacked, undefended, metric)
            else:
                judgement = _of_trained(attacked, undefended, by_defense.get(CONTROL, []), metric)
            cost = accuracy_cost(worst, entries)
            of_target.append(Standing(**vars(judgement), metric=metric, worst=worst, cost=cost))
        found += sorted(of_target, key=lambda standing: _order(standing.worst, metric.column))
    return found


def _order(entry: Entry, column: str) -> tuple[bool, bool, bool, float]:
    defended = entry.defense not in (UNDEFENDED, AS_GIVEN)
    return defended, entry.is_control, bool(entry.problem), entry.mean_or_zero(column)


def _of_trained(
    attacked: Sequence[Entry], undefended: Sequence[Entry], control: Sequence[Entry], metric: Metric
) -> Judgement:
    column = metric.column
    worst = worst_case(attacked, column)
    if worst.is_control and worst.finished:
        return Judgement("Control: what no leakage scores", "control")
    if problem := first_problem(attacked):
        # A crash has advice of its own.
        return Judgement(f"No verdict: {problem}", "unsure", MEND if worst.finished == worst.records else "")
    undefended, control = _same_attacks(undefended, attacked), _same_attacks(control, attacked)
    if not control:
        return Judgement("No verdict: the control is missing", "unsure", ADD_CONTROL)
    # A slow attack may have had fewer seeds, which are too few to pair with.
    floor = worst_case(
        [each for each in control if len(each.finished) >= len(worst.finished)] or control, column
    )
    excess = paired_difference(worst, floor, column)
    if excess is None:
        return Judgement("No verdict: the control ran on other seeds", "unsure", ADD_CONTROL)
    if len(worst.finished) == 1:
        if _one_model_leaks(worst, floor, excess, metric):
            return Judgement("Leaks, on the one seed", "bad", leaks=True)
        verdict = f"No verdict from one seed: {excess.value:+z.2f} against the control"
        return Judgement(verdict, "unsure", MORE_SEEDS)
    leaks = above_control(worst, floor, metric)

    def leaks_or(reason: str, advice: str, verdict: str = "Leaks") -> Judgement:
        if leaks:
            return Judgement(verdict, "bad", leaks=True)
        return Judgement(f"Inconclusive: {reason}", "unsure", advice)

    baseline = worst_case(undefended, column) if undefended and worst.defense != UNDEFENDED else None
    if baseline is None or worst.is_lower_bound(column):
        return leaks_or("not told apart from the control", STRONGER)
    if baseline.problem:
        return leaks_or("the undefended model is in doubt", MEND)
    at_stake, change = paired_difference(baseline, floor, column), paired_difference(worst, baseline, column)
    if not (at_stake and change and at_stake.value > 0 and above_control(baseline, floor, metric)):
        return leaks_or("the attacks fail even undefended", STRONGER)
    share = change.value / at_stake.value
    if abs(share) < NO_GAIN or not differ(worst, baseline, metric):
        return leaks_or("more seeds needed", MORE_SEEDS, "No difference beyond noise; still leaks")
    if share > 0:
        return Judgement(f"Leaks {share:.0%} more", "bad", leaks=True)
    if metric.follows_accuracy and (lost := paired_difference(worst, baseline, ACCURACY.column)):
        share -= min(0.0, lost.value) / at_stake.value
        if -share < NO_GAIN:
            return leaks_or("more seeds needed", MORE_SEEDS, "Only the model got worse; still leaks")
    return _helped(-share, leaks)


def _one_model_leaks(entry: Entry, control: Entry, excess: Interval, metric: Metric) -> bool:
    """One seed can show that, but not that a defense helps. With no rows, the excess must be large."""
    ours, theirs = (each.interval_over_rows(metric.column) for each in (entry, control))
    if not (ours and theirs):
        return bool(metric.drift and excess.value > metric.drift.large)
    above_chance = metric.no_leak is None or ours.low > metric.no_leak
    return above_chance and difference_interval(ours, theirs).low > 0 and not is_negligible(excess, metric)


def _of_given(attacked: Sequence[Entry], undefended: Sequence[Entry], metric: Metric) -> Judgement:
    """It has no control, so it is read against chance. Only a ceiling can give it a pass."""
    worst = worst_case(attacked, metric.column)
    found = worst.widest_interval(metric)
    controls = [mean for column in metric.controls if (mean := worst.mean(column)) is not None]
    floor = max(controls, default=metric.no_leak)
    leaks = bool(found and floor is not None and found.low > floor)
    if found is None or (first_problem(attacked) and not leaks):
        return Judgement("No verdict: see the warnings", "unsure", MEND_WARNINGS)
    if floor is None:
        return Judgement("Measured, with no control to judge it by", "plain")
    if first_problem(attacked):
        return Judgement("Seems to leak, but see the warnings", "bad", MEND_WARNINGS, leaks=True)
    bare = worst_case(same, metric.column) if (same := _same_attacks(undefended, attacked)) else worst
    before = bare.widest_interval(metric)
    if bare is worst or before is None or before.low <= floor:
        return Judgement("Leaks", "bad", leaks=True) if leaks else Judgement(NOT_FOUND, "unsure")
    if found.low > before.high:
        return Judgement("Leaks more", "bad", leaks=True)
    if found.high >= before.low:
        return Judgement("No difference beyond noise" + "; still leaks" * leaks, "bad", leaks=leaks)
    return _helped((before.value - found.value) / (before.value - floor), leaks)


def _helped(share: float, leaks: bool) -> Judgement:
    """The defense took that share of the leakage away."""
    if share < SMALL_GAIN:
        return Judgement(f"Helped little ({share:.0%} less); still leaks", "bad", leaks=True)
    rest = "still leaks" if leaks else "the rest is within noise"
    return Judgement(f"Helped ({min(1.0, share):.0%} less); {rest}", "good", leaks=leaks)


def _same_attacks(entries: Sequence[Entry], attacked: Sequence[Entry]) -> list[Entry]:
    """A defense gets no credit for attacks that were run only against the others."""
    attacks = {entry.attack for entry in attacked}
    return [entry for entry in entries if entry.attack in attacks and entry.finished]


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
