"""The outcome of one cell and seed."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from leakgrid.core.metric import ENDS
from leakgrid.core.notice import Notice, joined
from leakgrid.stats.intervals import Interval

CONTROL = "untrained"
"""The defense that never looks at the data. What an attack scores on it is what no leakage scores."""
UNDEFENDED = "none"
AS_GIVEN = "as given"
"""What an audit calls the defense of its model: whatever it was built with."""
SEEDED_CAVEAT = Notice("seeded noise", "seeded noise")
"""Whoever knows the seed can subtract the noise, so such an epsilon describes the method, not the model."""
PUBLIC_CAVEATS = {"sanitised", "seeded noise", "vacuous", "not covered"}
Share = Literal["all", "half"]


class Guarantee(BaseModel):
    """The (epsilon, delta) that training spent.

    Attributes:
        epsilon: The bound on the privacy loss of one row.
        delta: The probability with which that bound may fail.
        accountant: The name of the method that computed them.
        caveat: What every board shows beside the epsilon: a few words, or notices. A shared report leaves
            out an epsilon with a caveat that leakgrid does not know, since that may say that it is private.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    epsilon: float
    delta: float
    accountant: str
    caveat: tuple[Notice, ...] = ()

    @field_validator("caveat", mode="before")
    @classmethod
    def _as_notices(cls, given: Any) -> list[Notice]:
        return [Notice.of(each) for each in (given if isinstance(given, list | tuple) else [given]) if each]

    @property
    def is_public(self) -> bool:
        """Its epsilon may be published. One that depends on the data is itself private."""
        return all(caveat.kind in PUBLIC_CAVEATS for caveat in self.caveat)

    def with_caveats(self, *more: Notice | str | None) -> "Guarantee":
        # A plug-in's `model_copy` may have put a plain sentence past the validation.
        return Guarantee(**dict(self) | {"caveat": [*self._as_notices(self.caveat), *more]})


class Training(BaseModel):
    """Which of the models of one target and defense a cell attacked. Games choose their own training rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    share: Share
    canaries: bool
    rows: int = 0
    weights: str = ""
    """The key of the stage that holds them."""
    answers: str = ""
    """The key of the stage that holds its answers for the first evaluation rows."""
    data: str = ""
    """The digest of the data."""
    grid: dict[str, Any] = {}
    """Its target and its defenses, as a grid gives them from any working folder."""

    @property
    def rank(self) -> tuple[bool, bool]:
        """The model that ranks highest is the one to release."""
        return not self.canaries, self.share == "all"

    def __str__(self) -> str:
        share = {"all": "all", "half": "a random half of"}[self.share]
        return f"{share} the private rows" + ", with canaries" * self.canaries


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    target: str
    defense: str
    attack: str
    seed: int
    game: str
    status: Literal["ok", "not_applicable", "failed"]
    reason: Notice | None = None
    """Why the cell failed or does not apply."""
    warnings: tuple[Notice, ...] = ()
    """Why a finished cell must not be ranked."""
    access: str = "scores"
    knowledge: str = "none"
    guarantee: Guarantee | None = None
    queries: int | None = None
    seconds: float | None = None
    evidence: str | None = None
    """The attack's tensors, relative to the results folder."""
    answers: str | None = None
    """The game's tensors, such as the true class means."""
    metrics: dict[str, float | str] = {}
    """Result columns: utility, then the defense's, the attack's and the game's figures."""
    details: dict[str, Any] = {}
    """Small JSON for the report, under "training", "utility", "attack" and "score"."""
    settings: dict[str, Any] = {}
    """Every setting, under "target", "data", "training", "outputs" and "attack"."""
    provenance: dict[str, str] = {}
    clears: tuple[str, ...] = ()
    """The metrics on which this attack can let a model pass."""
    caveat: Notice | None = None
    """Why such a pass is worth less than a new run's."""
    added: bool = False
    """Not asked for, but run because no pass can do without it."""
    stored_rows: Notice | None = None
    """How the model that is to be released holds its training rows, if it does."""
    retrainable: bool = True
    """The model was trained on rows that the game chose, so its members are known for sure."""
    noisy: bool = False
    """An output defense adds noise, which an attacker who asks many times could average away."""
    baseline: str | None = None
    """The defense that its cost in accuracy is measured against, where plain training would not be fair."""
    training: Training | None = None
    """Set if leakgrid trained the model."""
    outside_data: str = ""
    """The outside data or pretrained weights that its defenses declare."""
    protocol: str = ""
    """The track, version and fingerprint of the protocol that it was run under."""
    entered: bool = False
    """Its attack was added to the grid's own with --attack."""

    @property
    def model(self) -> tuple[str, str]:
        return self.target, self.defense

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.target, self.defense, self.attack

    @property
    def warning(self) -> str | None:
        """All the warnings as one sentence, to be shown."""
        return joined(self.warnings, "; also, ")

    @property
    def is_control(self) -> bool:
        return self.defense.partition(" + ")[0] == CONTROL

    @property
    def is_given(self) -> bool:
        return self.defense == AS_GIVEN or self.settings.get("target", {}).get("name") == "given"

    @property
    def sweep(self) -> str | None:
        """The name of the user's model whose settings were swept, if this is one of them."""
        return self.settings.get("target", {}).get("sweep") if self.is_given else None

    @property
    def is_confirmation(self) -> bool:
        """It is a sweep's chosen setting, on a fresh split."""
        return bool(self.sweep and self.settings["target"]["confirms"])

    @property
    def is_tried(self) -> bool:
        return bool(self.sweep) and not self.is_confirmation

    def interval(self, column: str) -> Interval | None:
        """Over the rows or classes of this one seed, where the game gives that."""
        ends = [float(self.metrics[column + end]) for end in ENDS if column + end in self.metrics]
        return Interval(*ends) if len(ends) == len(ENDS) else None

    @property
    def stated_epsilon(self) -> float | None:
        """The one to state for a release. Where the guarantee's is private, it is that of the worst case."""
        if self.guarantee and self.guarantee.is_public:
            return self.guarantee.epsilon
        return float(self.metrics["epsilon_independent"]) if "epsilon_independent" in self.metrics else None

    @property
    def refutes_its_guarantee(self) -> bool:
        return bool(self.guarantee and float(self.metrics.get("epsilon_lower", 0)) > self.guarantee.epsilon)
