"""What the engine and the gate ask of a game."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor

from leakgrid.core.capabilities import Differentiable, Predictor, WithReferences
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, DataKind, Split
from leakgrid.core.metric import Metric
from leakgrid.core.model import Model
from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.core.source import Capability, ModelSource, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Question
from leakgrid.stats.intervals import Interval

Outcome = Literal["pass", "inconclusive", "fail"]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What an attack handed in. A game's subclass adds a field for each tensor."""

    queries: int
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    """The attack's own result columns."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def details(self) -> dict[str, Any]:
        return {}

    def artifact(self) -> Artifact:
        info = {"queries": self.queries, "metrics": dict(self.diagnostics), "details": self.details()}
        return Artifact(self.tensors(), info)

    @classmethod
    def of(cls, stored: Artifact) -> Self:
        names = {declared.name for declared in fields(cls)}
        tensors: dict[str, Any] = {name: t for name, t in stored.tensors.items() if name in names}
        return cls(queries=stored.info["queries"], **tensors)


@dataclass(frozen=True)
class Score:
    """How the game graded the evidence."""

    figures: Mapping[Metric, float | Interval]
    details: Mapping[str, Any]
    """Small JSON for the report and the gate, of the game's own TypedDict."""
    answers: dict[str, Tensor]
    warning: Notice | None = None
    """Why the figures must not be ranked, and cannot pass."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Further result columns, which no board or gate reads."""

    def artifact(self) -> Artifact:
        metrics = {k: v for metric, figure in self.figures.items() for k, v in metric.columns(figure).items()}
        info = {"metrics": metrics | dict(self.columns), "details": self.details}
        return Artifact(self.answers, info | {"warning": self.warning and asdict(self.warning)})


class Claim(NamedTuple):
    """The verdict on a claimed epsilon."""

    epsilon: float
    outcome: Outcome
    reason: str
    measured: Interval | None


class Limits:
    """What a game's figures cannot show. The gate asks before it gives a verdict."""

    weak = "no attack that can clear a model ran"
    """Ends the sentence "below the ceiling, but"."""

    def claim(self, record: Record) -> Claim | None:
        """A claimed epsilon is a ceiling that nobody has to set. Most games can only refute it."""
        if not (record.guarantee and record.refutes_its_guarantee):
            return None
        reason = f"CONTRADICTION of the claimed ε on seed {record.seed}; suspect a bug in the defense"
        measured = float(record.metrics["epsilon_lower"])
        return Claim(record.guarantee.epsilon, "fail", reason, Interval(measured, measured, math.inf))

    def can_clear(self, entry: Entry) -> bool:
        """Whether an attack that declares that it clears a model was given all that it needs for that."""
        return True

    def too_little_data(self, entry: Entry, metric: Metric) -> str | None:
        """Why there is no verdict either way, if so."""
        return None

    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        """Why a figure below the ceiling shows nothing, if so."""
        return None

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        """What would settle an interval that holds the ceiling."""
        return "the interval straddles the ceiling; more seeds would narrow it"


class Game(ABC):
    """One cell's game. It travels to workers, so it holds nothing large."""

    question: ClassVar[Question]
    limits: ClassVar[Limits] = Limits()
    reads: ClassVar[tuple[DataKind, ...]]
    needs: ClassVar[tuple[type[Capability], ...]] = (Predictor,)
    """What it needs of a model, whatever the attack."""
    rests_on_members: ClassVar[bool] = True
    """Wrong members would hide its leak, so it passes only where the membership game has checked them."""
    companions: ClassVar[tuple[str, ...]] = ()
    """Cheap attacks, by name, that look where the others do not. No model passes without facing them."""
    text_companions: ClassVar[tuple[str, ...]] = ()
    """The same, for a language model."""
    attacker: Any
    """The cell's attack. A game declares its type."""

    def __init__(self, source: ModelSource) -> None:
        self.source, self.cell, self.attacker = source, source.cell, source.cell.attack

    @classmethod
    def planting(cls, cell: Cell) -> Callable[[Data], Data] | None:
        """What adds canaries to the data of the model and of its references. Equal ones add the same."""
        return None

    def capabilities(self) -> list[type[Capability]]:
        """All that the game and its attack need. A cell whose model lacks one is `not_applicable`."""
        attack = self.cell.attack
        of_attack = {Differentiable: attack.access == "white-box", WithReferences: attack.reference_count}
        return [
            *self.needs,
            *(each for each, needed in of_attack.items() if needed and Predictor in self.needs),
        ]

    def model(self, context: Context, dtype: torch.dtype = torch.float32) -> Model:
        """Behind its output defenses. `dtype` is the finest precision that the attack can take."""
        return self.source.as_a(Predictor).serve(context, dtype)

    def why_not_applicable(self, data: Data) -> Notice | None:
        """Why the pairing makes no sense, if so. The cell is then `not_applicable`."""
        return None

    def check(self, data: Data) -> None:  # noqa: B027
        """Raise `InputError` if the settings cannot work. Called before any training."""

    def plan(self) -> Plan:
        """Its methods are given `cell.seed_for("plan")`."""
        return Plan()

    def split(self, data: Data) -> Split:
        """The candidates and the answers, for a game whose plan is `RandomHalf`."""
        return data.split(self.cell.seed_for("plan"))

    @abstractmethod
    def budget(self, data: Data) -> int:
        """The most queries that the attack may send."""

    def precision(self, device: torch.device) -> str:
        return "float32"

    def cpu_seconds(self, data: Data) -> float:
        """A rough running time of the attack on a CPU, where that can be long."""
        return 0.0

    def attack_needs(self, data: Data, device: torch.device, load: Callable[[str], Data]) -> dict[str, Stage]:
        """Stages that `attack` finds in its context, beside "model". `load` gives a data set by its name."""
        return {}

    def score_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        """Stages that `score` finds in its context, beside "model" and "evidence"."""
        return {}

    def score_identity(self, data: Data) -> dict[str, Any]:
        """What `score` reads of the data that is not in its digest."""
        return {}

    @abstractmethod
    def attack(self, context: Context) -> Evidence:
        """Run the attack against an oracle. Torch's global generators are seeded."""

    @abstractmethod
    def score(self, context: Context) -> Score: ...
