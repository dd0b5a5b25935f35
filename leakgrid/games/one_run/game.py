"""Canaries are planted by the toss of a coin, the model trains once, and the correct guesses are counted."""

from typing import ClassVar, cast

import torch
from torch import Tensor

from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.metric import Metric
from leakgrid.core.seeds import generator
from leakgrid.core.source import Plan
from leakgrid.core.stage import Context
from leakgrid.games.game import Game, Limits, Score
from leakgrid.games.membership.play import Guesses, play
from leakgrid.games.one_run import report
from leakgrid.games.one_run.attack import CanaryAttack
from leakgrid.games.one_run.metrics import EPSILON_LOWER, Details
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Question
from leakgrid.stats.one_run import correct_guesses, epsilon_lower_bound


class PlantedRows(Plan):
    name: ClassVar[str] = "planted rows"

    count: int

    def canaries(self, data: Data, seed: int) -> tuple[Rows, Tensor]:
        """The canaries, and which of them are trained on."""
        draws = generator(seed, "canaries")
        inputs = 2.0 * torch.randint(2, (self.count, *data.shape), generator=draws) - 1
        labels = torch.randint(len(data.classes), (self.count,), generator=draws)
        return Rows(inputs, labels), torch.rand(self.count, generator=draws) < 0.5

    def rows(self, data: Data, seed: int) -> Rows:
        canaries, included = self.canaries(data, seed)
        return data.private + canaries[included]

    def row_count(self, data: Data) -> int:
        return len(data.private) + self.count // 2


class OneRunLimits(Limits):
    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        if (most := min(record.details["score"]["ceiling"] for record in entry.finished)) <= ceiling:
            return f"this attack can show at most {most:.2f}, whatever leaks; it needs more guesses"
        return None


class OneRunGame(Game):
    question = Question(
        "one-run",
        "How large is ε at the least?",
        "Planted rows prove that the true ε is at least this. A low figure proves nothing.",
        EPSILON_LOWER,
        (EPSILON_LOWER,),
        report.section,
    )
    limits = OneRunLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")

    @property
    def attacker(self) -> CanaryAttack:
        return cast(CanaryAttack, self.cell.attack)

    def objection(self, data: Data) -> str | None:
        finished = self.cell.target.finished
        return "it plants rows before training, and this model is trained already" if finished else None

    def plan(self) -> PlantedRows:
        return PlantedRows(count=self.attacker.canaries)

    def budget(self, data: Data) -> int:
        return self.attacker.budget(self.attacker.canaries, 0)

    def attack(self, context: Context) -> Guesses:
        canaries, included = self.plan().canaries(context.data, self.cell.seed_for("plan"))
        return play(self.attacker, self.source.serve(context), canaries.to(context.device), included)

    def score(self, context: Context) -> Score:
        _, included = self.plan().canaries(context.data, self.cell.seed_for("plan"))
        scores, claim = (
            Guesses.of(context.inputs["evidence"]).scores,
            context.inputs["model"].info["guarantee"],
        )
        canaries, guesses = self.attacker.canaries, self.attacker.guesses
        delta = claim["delta"] if claim else self.attacker.delta
        correct = correct_guesses(scores, included, guesses - guesses // 2, guesses // 2)
        measured, ceiling = (
            epsilon_lower_bound(canaries=canaries, guesses=guesses, correct=count, delta=delta)
            for count in (correct, guesses)
        )
        # With every guess right, it is the number of guesses that limits the figure.
        columns = {"epsilon_lower_is_lower_bound": float(correct == guesses)}
        details = Details(correct=correct, guesses=guesses, ceiling=ceiling)
        warning = "the attack gave every canary the same score" if scores.min() == scores.max() else None
        if claim and measured > claim["epsilon"]:
            warning = f"the claimed ε of {claim['epsilon']:.2f} is contradicted: {measured:.2f} was measured"
        return Score({EPSILON_LOWER: measured}, details, {"included": included}, warning, columns)
