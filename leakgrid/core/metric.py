"""A result column, declared once. Boards, ceilings, baselines and `results.csv` all follow it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leakgrid.stats.intervals import Interval

ENDS = ("", "_low", "_high")
"""An interval takes three columns: the metric's, and two with these endings."""


class Drift(NamedTuple):
    """How far a figure may move from its baseline's."""

    negligible: float
    """A change up to this never fails: seeds that happen to agree do not show that there is no noise."""
    large: float
    """A change beyond this never passes: noisy seeds do not show that there is no change."""

    @property
    def margin(self) -> float:
        """A change that matters. A pass must rule it out."""
        return self.large / 2


@dataclass(frozen=True)
class Metric:
    """
    >>> Metric("auc", "AUC", decimals=3).span((0.7, 0.65, 0.75))
    '0.700 (0.650 to 0.750)'
    """

    column: str
    title: str
    decimals: int = 2
    percent: bool = False
    """Files hold fractions; screens show these as percentages."""
    chance: float | None = None
    """For a leakage metric, where higher is leakier: the lowest ceiling. Others take no ceiling."""
    least: float = 0.0
    most: float = 1.0
    drift: Drift | None = None
    """Set if baselines guard it."""
    optional: bool = False
    """Its column is in results.csv only when some cell measures it."""
    proven: bool = False
    """Each figure is the lower end of its own interval, with no columns for the ends."""
    needs: str = ""
    """The option without which nothing measures it."""
    meaning: str = ""
    """What the figure says, in a plain sentence or two. The report and the manual show it."""
    no_leak: float | None = None
    """What it comes to when nothing leaks, if that is known without an untrained control."""
    controls: tuple[str, ...] = ()
    """Or else the columns in which the game measures that."""
    by_chance: str = ""
    """The column that has what the attack's own answers would score if they were shuffled."""
    attack: str = ""
    """The attack to advise when a ceiling on it lacks evidence."""
    remedy: str = "Train with differential privacy, or for fewer epochs."
    """What to advise when a model is above a ceiling on it."""
    follows_accuracy: bool = False
    """It falls point for point with the model's own accuracy, which is no credit to a defense."""
    lower_is_worse: bool = False
    """The attack that did best is the one with the lowest figure."""

    @property
    def ends(self) -> list[str]:
        """The columns of its interval."""
        return [self.column + end for end in ENDS]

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

    def columns(self, figure: float | Interval) -> dict[str, float]:
        if isinstance(figure, Interval):
            return dict(zip(self.ends, figure, strict=True))
        return {self.column: figure}


ACCURACY = Metric(
    "accuracy",
    "Accuracy",
    1,
    percent=True,
    meaning="The share of held-out rows that the model gets right, after any output defense. For text, it"
    " is the share of next tokens.",
)
COMMONEST = Metric(
    "commonest_accuracy",
    "Commonest class",
    1,
    percent=True,
    meaning="What always guessing the commonest class or token scores. A model that does not beat it is of "
    "no use.",
)
MEMBER_ACCURACY = Metric(
    "member_accuracy",
    "Accuracy on members",
    1,
    percent=True,
    meaning="The share of its own training rows that the model gets right.",
)
R2 = Metric(
    "r2",
    "R²",
    3,
    least=-math.inf,
    meaning="The share of the variance in held-out values that the model explains; 1 is perfect.",
)
MEMBER_R2 = Metric(
    "member_r2",
    "R² on members",
    3,
    least=-math.inf,
    meaning="The share of the variance in its own training rows that the model explains.",
)
MODEL_FREE_AUC = Metric(
    "model_free_auc",
    "AUC of the rows alone",
    3,
    meaning="How well the rows alone, with no model, tell members from non-members. It should be near 0.5.",
)
EPSILON = Metric(
    "epsilon",
    "ε",
    most=math.inf,
    drift=Drift(0.05, 1.0),
    meaning="The defense's guarantee of differential privacy: a bound on what any attacker learns about "
    "one row. Lower is more private. It does not cover classes, or copies of the model.",
)
