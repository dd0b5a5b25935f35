"""Did a defense help? Judged on its worst case over the attacks, and never from missing evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakgrid.core.record import CONTROL, UNDEFENDED, Record
from leakgrid.reports.blocks import Tone
from leakgrid.reports.boards import Entry, entries_of, grouped, paired_difference
from leakgrid.stats.intervals import Interval

SMALL_GAIN = 0.25
"""Removing less than this share of the leakage is called little help."""


@dataclass(frozen=True)
class Standing:
    """One defense on one target, in one game."""

    worst: Entry
    """The attack that found the most."""
    accuracy_paid: Interval | None
    verdict: str
    tone: Tone


def worst_case(entries: Sequence[Entry], column: str) -> Entry:
    return max(entries, key=lambda entry: (bool(entry.finished), entry.mean(column) or 0.0))


def standings(records: Sequence[Record], column: str) -> list[Standing]:
    """For each target: undefended first, then the defenses from least leaky, then the control."""
    found = []
    for entries in grouped(entries_of(records), lambda entry: entry.target).values():
        by_defense = grouped(entries, lambda entry: entry.defense)
        undefended, control = by_defense.get(UNDEFENDED, []), by_defense.get(CONTROL, [])
        of_target = []
        for attacked in by_defense.values():
            worst = worst_case(attacked, column)
            paid = (
                paired_difference(worst_case(undefended, column), worst, "accuracy") if undefended else None
            )
            of_target.append(Standing(worst, paid, *_verdict(attacked, undefended, control, column)))
        found += sorted(of_target, key=lambda standing: _order(standing.worst, column))
    return found


def _order(entry: Entry, column: str) -> tuple[bool, bool, bool, float]:
    return entry.defense != UNDEFENDED, entry.is_control, bool(entry.problem), entry.mean(column) or 0.0


def _verdict(
    attacked: Sequence[Entry], undefended: Sequence[Entry], control: Sequence[Entry], column: str
) -> tuple[str, Tone]:
    worst = worst_case(attacked, column)
    if worst.is_control and worst.finished:
        return "Control: what no leakage scores", "control"
    if problem := next((entry.problem for entry in attacked if entry.problem), None):
        return f"No verdict: {problem}", "unsure"
    # A defense gets no credit for attacks that were run only against the others.
    attacks = {entry.attack for entry in attacked}
    undefended, control = (
        [e for e in es if e.attack in attacks and e.finished] for es in (undefended, control)
    )
    if not control:
        return "No verdict: the control is missing", "unsure"
    floor = worst_case(control, column)
    excess = paired_difference(worst, floor, column)
    if excess is None:
        return "No verdict: the control ran on other seeds", "unsure"
    if len(worst.finished) == 1:
        return f"No verdict from one seed: {excess.value:+z.2f} against the control", "unsure"
    leaks = excess.low > 0
    baseline = worst_case(undefended, column) if undefended and worst.defense != UNDEFENDED else None
    if baseline is None or worst.is_lower_bound(column):
        return ("Leaks", "bad") if leaks else ("Inconclusive: not told apart from the control", "unsure")

    at_stake, change = paired_difference(baseline, floor, column), paired_difference(worst, baseline, column)
    if at_stake is None or change is None or at_stake.low <= 0:
        return ("Leaks", "bad") if leaks else ("Inconclusive: the attacks fail even undefended", "unsure")
    if change.low > 0:
        return f"Leaks {change.value / at_stake.value:.1%} more", "bad"
    if change.high >= 0:
        return (
            ("No clear help; still leaks", "bad") if leaks else ("Inconclusive: more seeds needed", "unsure")
        )
    removed = min(1.0, -change.value / at_stake.value)
    if removed < SMALL_GAIN:
        return f"Helped little ({removed:.1%} less); still leaks", "bad"
    rest = "still leaks" if leaks else "these attacks cannot tell it from the control"
    return f"Helped ({removed:.0%} less); {rest}", "good"
