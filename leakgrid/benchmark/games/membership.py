"""Membership inference: the target trains on a random half of the private rows; the attacker says which."""

from collections.abc import Sequence
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from leakgrid.benchmark.games.game import Game, Plan
from leakgrid.benchmark.games.references import random_half, reference_stage, serve_references
from leakgrid.benchmark.models import serve
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.errors import InputError
from leakgrid.core.hashing import row_hashes
from leakgrid.core.membership import MembershipAttack, MembershipChallenge
from leakgrid.core.oracle import Oracle
from leakgrid.stats.roc import Roc

FALSE_POSITIVE_RATES = {"tpr_at_1pct": 0.01, "tpr_at_01pct": 0.001}
FEWEST_CANDIDATES = 200
"""With fewer, no threshold has a false-positive rate as low as 1%."""
MOST_POPULATION = 2500
MOST_EXPOSED = 10


class RandomHalf(Plan):
    name: ClassVar[str] = "a random half"

    def members(self, data: Data, seed: int) -> Tensor:
        if data.caveat:  # An epsilon is to cover a user's file, so no row may decide another's side.
            return row_hashes(data.private.inputs, seed, "half") % 2 == 1
        return random_half(len(data.private), seed)

    def rows(self, data: Data, seed: int) -> Rows:
        return data.private[self.members(data, seed)]

    def row_count(self, data: Data) -> int:
        return len(data.private) // 2


class MembershipGame(Game):
    name: ClassVar[str] = "membership"
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")

    @property
    def attacker(self) -> MembershipAttack:
        return cast(MembershipAttack, self.cell.attack)

    def check(self, data: Data) -> None:
        if len(data.private) < FEWEST_CANDIDATES:
            raise InputError(
                f"{self.attacker.name} needs at least {FEWEST_CANDIDATES} private rows, and there are "
                f"{len(data.private)}: fewer cannot show a false-positive rate of 1%"
            )

    def plan(self) -> RandomHalf:
        return RandomHalf()

    def budget(self, data: Data) -> int:
        return self.attacker.budget(len(data.private), min(len(data.public), MOST_POPULATION))

    def attack_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        count = self.attacker.reference_count
        return {"references": reference_stage(self.cell, data, count, device)} if count else {}

    def attack(self, context: Context) -> Artifact:
        data, device = context.data, context.device
        references, included = (
            serve_references(self.cell, context) if self.attacker.reference_count else ([], None)
        )
        population = data.public[torch.randperm(len(data.public))[:MOST_POPULATION]]
        challenge = MembershipChallenge(data.private.to(device), population.to(device), references, included)
        return run_attack(self.attacker, Oracle(serve(self.cell, context), self.budget(data)), challenge)

    def score(self, context: Context) -> Artifact:
        data = context.data
        members = self.plan().members(data, self.cell.seed_for("plan"))
        graded = grade(
            context.inputs["evidence"].tensors["scores"], members, data.private.labels, data.classes
        )
        if data.kind == "images":
            exposed = [record["row"] for record in graded.info["details"]["most_exposed"]]
            graded.tensors["most_exposed"] = data.private.inputs[exposed]
        return graded


def run_attack(attack: MembershipAttack, oracle: Oracle, challenge: MembershipChallenge) -> Artifact:
    scores = attack.score(oracle, challenge).double().cpu()
    oracle.verify()
    if scores.shape != (len(challenge.candidates),):
        raise ValueError(f"the attack must give one score per candidate, not {tuple(scores.shape)}")
    if not scores.isfinite().all():
        raise FloatingPointError("the attack scored a candidate as NaN or infinity")
    return Artifact({"scores": scores}, {"queries": oracle.used})


def grade(scores: Tensor, members: Tensor, labels: Tensor, classes: Sequence[str]) -> Artifact:
    """Each metric comes with columns `_low` and `_high`: the ends of its 95% interval over the rows."""
    values, inside, kinds = scores.numpy(), members.numpy(), labels.numpy()
    roc = Roc(values, inside)
    intervals = {"auc": roc.auc()} | {name: roc.tpr_at(rate) for name, rate in FALSE_POSITIVE_RATES.items()}
    metrics = {
        name + end: figure
        for name, interval in intervals.items()
        for end, figure in zip(("", "_low", "_high"), interval, strict=True)
    }

    by_class = []
    order = kinds.argsort(kind="stable")
    for name, rows in zip(
        classes, np.split(order, np.bincount(kinds, minlength=len(classes)).cumsum()), strict=False
    ):
        if 0 < inside[rows].sum() < len(rows):
            part = Roc(values[rows], inside[rows])
            by_class.append(
                {"class": name, "rows": len(rows), "auc": part.auc(), "tpr_at_1pct": part.tpr_at(0.01)}
            )

    highest = np.flatnonzero(inside)[np.argsort(-values[inside], kind="stable")[:MOST_EXPOSED]]
    most_exposed = [
        {
            "row": int(row),
            "class": classes[kinds[row]],
            "score": float(values[row]),
            "non_members_above": int((values[~inside] >= values[row]).sum()),
        }
        for row in highest
    ]
    details = {
        "members": roc.members,
        "non_members": roc.non_members,
        "roc": roc.log_curve(),
        "hidden_by_ties": [
            name for name, rate in FALSE_POSITIVE_RATES.items() if roc.hidden_by_ties(rate) > 2 * rate
        ],
        "by_class": by_class,
        "most_exposed": most_exposed,
    }
    warning = "the attack gave every row the same score" if np.ptp(values) == 0 else None
    return Artifact({"members": members}, {"metrics": metrics, "details": details, "warning": warning})
