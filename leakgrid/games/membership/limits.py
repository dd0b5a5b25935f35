"""When a membership figure shows nothing, and what would settle it."""

from typing import Any

from leakgrid.core.metric import Metric
from leakgrid.games.game import Limits
from leakgrid.games.membership.groups import WORST_GROUP_AUC, too_small
from leakgrid.games.membership.metrics import AUC, BY_PERSON, PERSON_AUC, TPR_AT_01PCT, TPR_AT_1PCT
from leakgrid.reports.boards import Entry

FEWEST_ROWS = 100
"""Of members, and of non-members. With fewer, no verdict is given either way."""
NON_MEMBERS = {TPR_AT_1PCT: 440, BY_PERSON[TPR_AT_1PCT]: 440, TPR_AT_01PCT: 4400}
"""With fewer, chance alone can put the threshold above every row."""
TOLD_APART = "told apart"
"""The kind of warning under which a high figure is not blamed on the model."""
BACKWARDS_AUC = 0.48
"""An attack that is surely below this is right when turned round, so its low figures show nothing."""


class MembershipLimits(Limits):
    weak = (
        "the loss attack alone, or others that cannot clear a model, can miss most of what LiRA finds; "
        "run lira or rmia, with references enough for a positive control; for a language model, give --base"
    )

    def can_clear(self, entry: Entry) -> bool:
        return all(details.get("control", True) for details in _details(entry))

    def too_little_data(self, entry: Entry, metric: Metric) -> str | None:
        members, non_members = _rows(entry, metric)
        if min(members, non_members) >= FEWEST_ROWS:
            warnings = (warning for record in entry.finished for warning in record.warnings)
            return next((str(warning) for warning in warnings if warning.kind == TOLD_APART), None)
        return (
            f"too few rows: at least {FEWEST_ROWS} members and {NON_MEMBERS.get(metric, FEWEST_ROWS):,} "
            f"non-members are needed, and there are {members:,} and {non_members:,}{_counted(entry)}"
        )

    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        if reason := swapped(entry):
            return reason
        groups = (group for details in _details(entry) for group in details.get("groups", []))
        if metric == WORST_GROUP_AUC and (small := next((g for g in groups if "auc" not in g), None)):
            name = f"{small['column']} = {small['value']}"
            return f"the group {name} is {too_small(small)}; give more rows, or merge it with another"
        own, control = entry.widest_interval(metric), f"control_{metric.column}"
        if own and own.high <= ceiling < (entry.mean(f"{control}_high") or 0.0):
            return (
                f"models of the same recipe give {entry.mean(control):.3f}, which is not surely below the "
                "ceiling; more rows would tell whether this one is safer, or only seems so"
            )
        return None

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        if metric == WORST_GROUP_AUC:
            return "some group's interval straddles the ceiling; more rows of that group would narrow it"
        if any(metric.column in details["hidden_by_ties"] for details in _details(entry)):
            return (
                "many rows share the score at the threshold, and drawing lots among them finds more members"
            )
        value, straddles = entry.mean(metric.column) or 0.0, "the interval straddles the ceiling"
        end = entry.mean(metric.column + ("_high" if value < ceiling else "_low")) or 0.0
        reach, gap = abs(end - value), abs(ceiling - value)
        if reach < gap:
            return super().straddling(entry, metric, ceiling)
        members, non_members = _rows(entry, metric)
        # Intervals narrow with the square root of the rows, and the scarcer side sets their width.
        each = 1.1 * (reach / max(gap, 1e-9)) ** 2 * 2 / (1 / members + 1 / non_members)
        if reach > 0.5:  # No threshold could be placed, so the width says nothing about the rows needed.
            each = 2 * min(members, non_members)
        if each > 1e8:
            return f"{straddles}, and the figure is too near it for more rows to decide"
        needed = float(f"{max(each, NON_MEMBERS.get(metric, FEWEST_ROWS)):.2g}")
        return (
            f"{straddles}; about {needed:,.0f} members and as many non-members are needed if the figure "
            f"holds, and there are {members:,} and {non_members:,}{_counted(entry)}"
        )


def swapped(entry: Entry) -> str | None:
    for metric in (AUC, PERSON_AUC):
        if (auc := entry.widest_interval(metric)) and auc.high < BACKWARDS_AUC:
            found = f"non-members look more like members than members do (AUC {auc.value:.3f})"
            return f"{found}: are they swapped?"
    return None


def _details(entry: Entry) -> list[Any]:
    return [record.details["score"] for record in entry.finished]


def _rows(entry: Entry, metric: Metric) -> tuple[int, int]:
    counted = "persons" if metric in BY_PERSON.values() else "independent"
    counts = [each.get(counted, (each["members"], each["non_members"])) for each in _details(entry)]
    return min(members for members, _ in counts), min(others for _, others in counts)


def _counted(entry: Entry) -> str:
    return ", counting each person once" if "persons" in _details(entry)[0] else ""
