"""The trials were played during training. Here they are graded against the claim."""

from typing import ClassVar

from leakgrid.core.attack import Access, Attack
from leakgrid.core.capabilities import Traced
from leakgrid.core.data import Data, DataKind
from leakgrid.core.metric import Metric
from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.core.stage import Context
from leakgrid.core.trace import Trace
from leakgrid.games.dp_training import report
from leakgrid.games.dp_training.checks import Check, Checks
from leakgrid.games.dp_training.metrics import EPSILON_ESTIMATE
from leakgrid.games.game import Claim, Evidence, Game, Limits, Score
from leakgrid.games.one_run.metrics import EPSILON_LOWER
from leakgrid.reports.results import Question
from leakgrid.stats.intervals import Interval


class GradientCanaries(Attack):
    """Plant gradients before clipping, and read every noisy update (after Nasr et al., 2023)."""

    name: ClassVar[str] = "gradient-canaries"
    game: ClassVar[str] = "dp-training"
    access: ClassVar[Access] = "white-box"

    @property
    def knowledge(self) -> str:
        return "plants gradients"


class DpTrainingLimits(Limits):
    def claim(self, record: Record) -> Claim:
        """The claim is all that is asked, so it always gets a verdict."""
        claimed, measured = record.settings["target"]["epsilon"], record.interval(EPSILON_ESTIMATE.column)
        if record.status != "ok":
            return Claim(claimed, "inconclusive", f"the audit did not finish: {record.reason}", None)
        if record.warning:
            failed = any(check["outcome"] == "fail" for check in record.details["score"]["checks"])
            return Claim(claimed, "fail" if failed else "inconclusive", record.warning, measured)
        return Claim(
            claimed, "pass", "clipping, noise, sampler, steps and weights agree with the claim", measured
        )


class DpTrainingGame(Game):
    question = Question(
        GradientCanaries.game,
        "What ε does the loop spend?",
        "From the measured clipping and noise, if the batches are Poisson samples and the noise is fresh.",
        EPSILON_ESTIMATE,
        (EPSILON_ESTIMATE,),
        report.section,
        tables=report.tables,
    )
    limits = DpTrainingLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("table",)
    needs = (Traced,)

    def budget(self, data: Data) -> int:
        return 0

    def attack(self, context: Context) -> Evidence:
        return Evidence(queries=len(Trace.of(context.inputs["model"]).trials))

    def score(self, context: Context) -> Score:
        trace = Trace.of(context.inputs["model"])
        audit = Checks(self.source.as_a(Traced).claim, trace)
        checks = audit.all()
        figures: dict[Metric, float | Interval] = {}
        if audit.epsilon:
            figures = {EPSILON_ESTIMATE: audit.epsilon, EPSILON_LOWER: audit.epsilon.low}
        wrong = [check for check in checks if check["outcome"] == "fail"]
        unsure = [check for check in checks if check["outcome"] == "inconclusive"]
        columns = {"steps": len(trace.batches), "wrong": ", ".join(check["part"] for check in wrong)}
        return Score(figures, {"checks": checks}, {}, _warning(wrong or unsure), columns)


def _warning(checks: list[Check]) -> Notice | None:
    findings = "; ".join(f"{check['part']}: {check['finding']}" for check in checks)
    return Notice("claim not upheld", "{findings}", findings=findings) if checks else None
