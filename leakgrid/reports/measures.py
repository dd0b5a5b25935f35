"""The figures that boards show: what each is called, and how it is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leakgrid.stats.intervals import Interval


@dataclass(frozen=True)
class Measure:
    column: str
    title: str
    decimals: int = 2
    percent: bool = False
    """Files hold fractions; screens show these as percentages."""

    def show(self, interval: Interval | None) -> str:
        """The value, with the half-width of its interval where there is one."""
        if interval is None:
            return "n/a"
        value, half = self.number(interval.value), (interval.high - interval.low) / 2
        return f"{value} ± {self.number(half)}" if math.isfinite(half) else value

    def span(self, interval: Sequence[float]) -> str:
        """The value, with both ends of its interval."""
        return "{} ({} to {})".format(*map(self.number, interval))

    def number(self, value: float) -> str:
        return f"{value:z,.{self.decimals}{'%' if self.percent else 'f'}}"


ACCURACY = Measure("accuracy", "Accuracy", 1, percent=True)
LIKENESS = Measure("likeness", "Likeness")
EXPOSURE = Measure("exposure", "Exposure (bits)", 1)
AUC = Measure("auc", "AUC", 3)
TPR_AT_1PCT = Measure("tpr_at_1pct", "Found at 1% false", 1, percent=True)
TPR_AT_01PCT = Measure("tpr_at_01pct", "Found at 0.1% false", 1, percent=True)
EPSILON_LOWER = Measure("epsilon_lower", "Measured ε")


@dataclass(frozen=True)
class Question:
    """What a game asks of a model, and the figure that answers it."""

    title: str
    measure: Measure
    scale: str


QUESTIONS = {
    "inversion": Question(
        "Can an attacker draw what each class looks like?",
        LIKENESS,
        "Likeness runs from 0 (unrelated pictures) to 1 (the true class averages). "
        "Differential privacy protects single records, and does not promise to lower it.",
    ),
    "exposure": Question(
        "Does the model memorise secrets in its training text?",
        EXPOSURE,
        "Each bit of exposure halves the guesses needed to find a secret; chance gives about 1.4.",
    ),
    "membership": Question(
        "Can an attacker tell who was in the training data?",
        AUC,
        "AUC runs from 0.5 (a coin toss) to 1 (always right).",
    ),
    "one-run": Question(
        "How large is ε at the least?",
        EPSILON_LOWER,
        "Planted rows prove that the true ε is at least this. A low figure proves nothing.",
    ),
}
