"""The membership game with canaries among the training rows. Each kind is attacked and scored apart."""

from dataclasses import dataclass, replace
from typing import ClassVar, cast

import torch
from torch import Tensor

from leakgrid.core.capabilities import Predictor, Retrainable
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, DataKind, Split
from leakgrid.core.notice import Notice
from leakgrid.core.stage import Context
from leakgrid.games.game import Score
from leakgrid.games.membership.game import MOST_POPULATION, MembershipGame
from leakgrid.games.membership.scoring import Guesses, play
from leakgrid.games.worst_case import report
from leakgrid.games.worst_case.canaries import FEWEST, KINDS, PUBLIC_ROWS_PER_CANARY, Planted, Planting
from leakgrid.games.worst_case.limits import WorstCaseLimits
from leakgrid.games.worst_case.metrics import ORDINARY, WORST_METRICS, WORST_TPR, greatest
from leakgrid.games.worst_case.records import with_canaries
from leakgrid.games.worst_case.turns import pairs_of, take_turns
from leakgrid.reports.results import Question
from leakgrid.stats.roc import Roc, pooled_figures
from leakgrid.utils.errors import InputError
from leakgrid.utils.subsets import halves

CANARY_POPULATION = 300
CONFIDENCE = 1 - 0.05 / (len(KINDS) + 1)
"""Of each kind's interval, so that the interval of the worst kind holds 95% of the time."""


@dataclass(frozen=True, kw_only=True)
class WorstGuesses(Guesses):
    canary_scores: Tensor
    """Shaped (kinds, turns, canaries)."""


class WorstCaseGame(MembershipGame):
    question = Question(
        "worst-case",
        "How many of the most exposed people can an attacker find?",
        "The share of members found, on the worst kind of canary, while wrongly accusing 1% of the others; "
        "chance gives 1%.",
        WORST_TPR,
        WORST_METRICS,
        report.section,
        about_records=True,
        from_other_games=with_canaries,
    )
    limits = WorstCaseLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table")
    needs = (Predictor, Retrainable)

    @classmethod
    def planting(cls, cell: Cell) -> Planting:
        return Planting(cell.seed_for("plan"))

    def check(self, data: Data) -> None:
        if not isinstance(data, Planted):
            raise InputError(
                f"worst_case makes canaries of public rows, and needs {FEWEST * PUBLIC_ROWS_PER_CANARY} of "
                f"them; there are {len(data.public)}"
            )
        super().check(data)

    def budget(self, data: Data) -> int:
        each = self.attacker.budget(cast(Planted, data).each, min(len(data.public), CANARY_POPULATION))
        return super().budget(data) + len(KINDS) * each

    def attack(self, context: Context) -> WorstGuesses:
        data, attack = cast(Planted, context.data), self.attacker
        rows, inside = data.private.to(context.device), self._inside(data)
        population = data.public[torch.randperm(len(data.public))[:MOST_POPULATION]].to(context.device)
        model, references = self.model(context, torch.float64), self._references(context)[0]
        ordinary, sides = rows[data.ordinary], inside[:, data.ordinary]
        features = ordinary.inputs.flatten(1) if attack.reads_features else None
        usual = play(
            attack,
            model,
            ordinary,
            sides[0],
            population,
            references,
            sides[1:] if references else None,
            features,
            self.split(data).persons,
        )
        turns = [
            take_turns(
                attack, [model, *references], inside[:, kind], rows[kind], population[:CANARY_POPULATION]
            )
            for kind in data.kinds.values()
        ]
        return WorstGuesses(
            queries=usual.queries + sum(queries for _, queries in turns),
            scores=usual.scores,
            canary_scores=torch.stack([scores for scores, _ in turns]),
        )

    def score(self, context: Context) -> Score:
        data, guesses = cast(Planted, context.data), WorstGuesses.of(context.inputs["evidence"])
        split = self.split(data)
        usual, pairs = super().score(context), pairs_of(self.attacker.reference_count)
        inside, roc = self._inside(data)[: len(pairs)], Roc(guesses.scores, split.members, split.persons)
        kinds = {
            name: pooled_figures(scores.numpy(), inside[:, kind].numpy(), pairs, 0.01, CONFIDENCE)
            for (name, kind), scores in zip(data.kinds.items(), guesses.canary_scores, strict=True)
        }
        # Where a defense hides the canaries best, the worst case is still no better than the average.
        kinds[ORDINARY] = roc.auc(CONFIDENCE), roc.tpr_at(0.01, CONFIDENCE)
        columns = [metric.column for metric in WORST_METRICS]
        blind = [name for name, scores in zip(KINDS, guesses.canary_scores, strict=True) if scores.std() == 0]
        warnings = (Notice("same scores", "the attack gave every {n} canary one score", n=n) for n in blind)
        return replace(
            usual,
            figures={
                **usual.figures,
                **dict(zip(WORST_METRICS, map(greatest, zip(*kinds.values(), strict=True)), strict=True)),
            },
            details={
                **usual.details,
                "kinds": {name: dict(zip(columns, found, strict=True)) for name, found in kinds.items()},
                "canaries": data.each,
                "turns": len(pairs),
            },
            answers=usual.answers
            | {"canary_members": torch.stack([inside[:, kind] for kind in data.kinds.values()])},
            warning=usual.warning or next(warnings, None),
            columns={"worst_kind": max(kinds, key=lambda name: [i.value for i in reversed(kinds[name])])},
        )

    def _inside(self, data: Data) -> Tensor:
        """Which private rows each model trained on: the target, then the references."""
        own = super().split(data).members[None]
        if not (count := self.attacker.reference_count):
            return own
        seed = self.cell.seed_for("references")
        return torch.cat([own, halves(len(data.private), count, seed, data.pinned, data.persons)])

    def split(self, data: Data) -> Split:
        return super().split(data)[cast(Planted, data).ordinary]
