"""When a worst-case figure shows nothing, and what would settle it."""

from leakgrid.core.metric import Metric
from leakgrid.games.membership.limits import MembershipLimits
from leakgrid.games.membership.metrics import AUC, TPR_AT_1PCT
from leakgrid.games.worst_case.metrics import WORST_AUC
from leakgrid.games.worst_case.turns import FEWEST_FOR_TURNS
from leakgrid.reports.boards import Entry


class WorstCaseLimits(MembershipLimits):
    weak = (
        f"other attacks can miss most of what LiRA finds; run lira with {FEWEST_FOR_TURNS} references or more"
    )

    def can_clear(self, entry: Entry) -> bool:
        return all(record.details["score"].get("turns", 0) > 1 for record in entry.finished)

    def too_little_data(self, entry: Entry, metric: Metric) -> str | None:
        return super().too_little_data(entry, AUC if metric == WORST_AUC else TPR_AT_1PCT)

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        return "the interval straddles the ceiling; more references, rows or seeds would narrow it"
