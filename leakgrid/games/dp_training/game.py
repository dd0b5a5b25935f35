"""The trials were played during training. Here they are graded against the claim."""

import math

from leakgrid.core.attack import Attack
from leakgrid.core.capabilities import Traced
from leakgrid.core.data import Data
from leakgrid.core.metric import Metric
from leakgrid.core.notice import Notice
from leakgrid.core.record import Record
from leakgrid.core.stage import Context
from leakgrid.core.trace import Trace
from leakgrid.games.dp_training.checks import Check, check_loop
from leakgrid.games.game import Claim, Evidence, Game, Limits, Score
from leakgrid.games.one_run.metrics import EPSILON_LOWER
from leakgrid.reports.blocks import Row, Section, Table, Tone
from leakgrid.reports.results import Question, Results
from leakgrid.stats.intervals import Interval

EPSILON_ESTIMATE = Metric(
    "epsilon_estimate",
    "Estimated ε",
    most=math.inf,
    optional=True,
    meaning="The ε that a watched loop spent, from its measured clipping and noise. It assumes Poisson "
    "samples and fresh Gaussian noise.",
)
SHOWN: dict[str, tuple[str, Tone]] = {
    "pass": ("no fault found", "good"),
    "inconclusive": ("inconclusive", "unsure"),
    "fail": ("wrong", "bad"),
}


class GradientCanaries(Attack):
    """Plant gradients before clipping, and read every noisy update (after Nasr et al., 2023)."""

    name = "gradient-canaries"
    game = "dp-training"
    access = "white-box"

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
        reason = "clipping, noise, sampler, steps and weights agree with the claim"
        return Claim(claimed, "pass", reason, measured)


def _parts_table(results: Results) -> list[Table]:
    rows = [
        Row([check["part"], SHOWN[check["outcome"]][0], check["finding"]], SHOWN[check["outcome"]][1])
        for record in results.of_game("dp-training")
        for check in record.details.get("score", {}).get("checks", ())
    ]
    note = "Mend what is wrong and watch again: one fault can hide another."
    return [Table("The parts of the loop", note, ["Part", "Result", "Finding"], rows)]


class DpTrainingGame(Game):
    question = Question(
        GradientCanaries.game,
        "What ε does the loop spend?",
        "From the measured clipping and noise, if the batches are Poisson samples and the noise is fresh.",
        EPSILON_ESTIMATE,
        (EPSILON_ESTIMATE,),
        lambda _: Section("", ""),  # All of it is on the first screen.
        tables=_parts_table,
    )
    limits = DpTrainingLimits()
    reads = ("table",)
    rests_on_members = False
    needs = (Traced,)

    def budget(self, data: Data) -> int:
        return 0

    def attack(self, context: Context) -> Evidence:
        return Evidence(queries=len(Trace.of(context.inputs["model"]).trials))

    def score(self, context: Context) -> Score:
        trace = Trace.of(context.inputs["model"])
        epsilon, checks = check_loop(self.source.as_a(Traced).claim, trace)
        figures: dict[Metric, float | Interval] = {}
        if epsilon:
            figures = {EPSILON_ESTIMATE: epsilon, EPSILON_LOWER: epsilon.low}
        wrong = [check for check in checks if check["outcome"] == "fail"]
        unsure = [check for check in checks if check["outcome"] == "inconclusive"]
        columns = {"steps": len(trace.batches), "wrong": ", ".join(check["part"] for check in wrong)}
        return Score(figures, {"checks": checks}, {}, _warning(wrong or unsure), columns)


def _warning(checks: list[Check]) -> Notice | None:
    findings = "; ".join(f"{check['part']}: {check['finding']}" for check in checks)
    return Notice("claim not upheld", "{findings}", findings=findings) if checks else None
