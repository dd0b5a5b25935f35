"""Auditing epsilon: plant canaries by the toss of a coin, train once, and count the correct guesses."""

from typing import ClassVar, cast

import torch
from torch import Tensor

from leakgrid.benchmark.games.game import Game, Plan
from leakgrid.benchmark.games.membership import run_attack
from leakgrid.benchmark.models import serve
from leakgrid.benchmark.stage import Context
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.membership import MembershipChallenge
from leakgrid.core.one_run import CanaryAttack
from leakgrid.core.oracle import Oracle
from leakgrid.core.seeds import generator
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


class OneRunGame(Game):
    name: ClassVar[str] = "one-run"
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")

    @property
    def attacker(self) -> CanaryAttack:
        return cast(CanaryAttack, self.cell.attack)

    def plan(self) -> PlantedRows:
        return PlantedRows(count=self.attacker.canaries)

    def budget(self, data: Data) -> int:
        return self.attacker.budget(self.attacker.canaries, 0)

    def attack(self, context: Context) -> Artifact:
        canaries, _ = self.plan().canaries(context.data, self.cell.seed_for("plan"))
        oracle = Oracle(serve(self.cell, context), self.budget(context.data))
        return run_attack(self.attacker, oracle, MembershipChallenge(canaries.to(context.device)))

    def score(self, context: Context) -> Artifact:
        _, included = self.plan().canaries(context.data, self.cell.seed_for("plan"))
        scores, claim = (
            context.inputs["evidence"].tensors["scores"],
            context.inputs["model"].info["guarantee"],
        )
        canaries, guesses = self.attacker.canaries, self.attacker.guesses
        delta = claim["delta"] if claim else self.attacker.delta
        correct = correct_guesses(scores, included, guesses - guesses // 2, guesses // 2)
        measured, ceiling = (
            epsilon_lower_bound(canaries=canaries, guesses=guesses, correct=count, delta=delta)
            for count in (correct, guesses)
        )
        metrics = {
            "epsilon_lower": measured,
            # With every guess right, it is the number of guesses that limits the figure.
            "epsilon_lower_is_lower_bound": float(correct == guesses),
        }
        details = {"correct": correct, "guesses": guesses, "ceiling": ceiling}
        warning = "the attack gave every canary the same score" if scores.min() == scores.max() else None
        if claim and measured > claim["epsilon"]:
            warning = f"the claimed ε of {claim['epsilon']:.2f} is contradicted: {measured:.2f} was measured"
        return Artifact({"included": included}, {"metrics": metrics, "details": details, "warning": warning})
