"""The outcome of one ceiling on one model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from leakgrid.games.game import Outcome
from leakgrid.reports.blocks import Tone
from leakgrid.stats.intervals import Interval

TONES: dict[Outcome, Tone] = {"pass": "good", "inconclusive": "unsure", "fail": "bad"}
SEVERITY = list(TONES)


@dataclass(frozen=True)
class Finding:
    """One ceiling, on one target under one defense, by the attack that came out worst."""

    target: str
    defense: str
    metric: str
    ceiling: float
    outcome: Outcome
    reason: str
    attack: str = ""
    interval: Interval | None = None

    @property
    def measured(self) -> str:
        if self.interval is None:
            return "n/a"
        value, low, high = self.interval
        return f"{value:z.4f} ({low:z.4f} to {high:z.4f})" if high - low < math.inf else f"{value:z.4f}"


def worst_outcome(findings: Iterable[Finding]) -> Outcome:
    """With no ceiling there is no finding, and nothing to miss."""
    return max((finding.outcome for finding in findings), key=SEVERITY.index, default="pass")
