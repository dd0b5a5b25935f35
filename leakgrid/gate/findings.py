"""The outcome of one ceiling or floor on one model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from leakgrid.core.metric import ACCURACY, EPSILON
from leakgrid.core.notice import Notice
from leakgrid.games.game import Outcome
from leakgrid.games.registry import METRICS
from leakgrid.reports.blocks import Tone
from leakgrid.stats.intervals import Interval

TONES: dict[Outcome, Tone] = {"pass": "good", "inconclusive": "unsure", "fail": "bad"}
SEVERITY = list(TONES)
JUDGED = METRICS | {metric.column: metric for metric in (ACCURACY, EPSILON)}


class Cause(Enum):
    """Why a finding came out so, in words that hold nothing of the data. The advice follows from it."""

    BELOW = "below the ceiling"
    ABOVE = "above the ceiling"
    MET = "it is met"
    INACCURATE = "below the floor"
    OVERSPENT = "its ε is above the ceiling"
    NO_GUARANTEE = "the defense gives no guarantee"
    CLAIM = "the test of the claimed ε"
    STORED_ROWS = "the model's file holds training rows"
    CONTROL_ONLY = "only the untrained control was attacked"
    UNASKED = "an option that the figure needs was not given"
    NOT_RUN = "no attack that measures the figure ran"
    CRASHED = "an attack did not finish"
    FEW_ROWS = "there are too few rows"
    WARNING = "a warning stands, or the attack could not have found the leak"
    CLASS = "one class is above the ceiling"
    ONE_SEED = "one seed gives no interval"
    STRADDLES = "the interval straddles the ceiling"
    WEAK = "no attack that can clear a model ran"
    NOISY = "an attacker who asks many times could average the defense's noise away"


@dataclass(frozen=True)
class Finding:
    """One ceiling, on one target under one defense, by the attack that came out worst."""

    target: str
    defense: str
    metric: str
    ceiling: float
    """Or for accuracy the floor. NaN in a shared report, if it is an epsilon that must stay private."""
    outcome: Outcome
    reason: str
    attack: str = ""
    interval: Interval | None = None
    cause: Cause = Cause.CLAIM
    caveat: Notice | None = None
    """Of a pass."""

    @property
    def model(self) -> tuple[str, str]:
        return self.target, self.defense

    @property
    def is_floor(self) -> bool:
        return self.metric == ACCURACY.column

    @property
    def measured(self) -> str:
        if self.interval is None:
            return "n/a"
        value, low, high = self.interval
        return f"{value:z.4f} ({low:z.4f} to {high:z.4f})" if high - low < math.inf else f"{value:z.4f}"


def worst_outcome(findings: Iterable[Finding]) -> Outcome:
    """With no ceiling there is no finding, and nothing to miss."""
    return max((finding.outcome for finding in findings), key=SEVERITY.index, default="pass")
