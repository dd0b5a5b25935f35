"""The membership game with canaries among the training rows. Each kind is attacked and scored apart."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from leakgrid.core.capabilities import Predictor, Retrainable
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, Split
from leakgrid.core.metric import Metric
from leakgrid.core.model import hits, in_batches
from leakgrid.core.notice import Notice
from leakgrid.core.stage import Context
from leakgrid.games.game import Score
from leakgrid.games.membership.game import MOST_POPULATION, MembershipGame
from leakgrid.games.membership.groups import highest
from leakgrid.games.membership.limits import MembershipLimits
from leakgrid.games.membership.metrics import AUC, TPR_AT_1PCT
from leakgrid.games.membership.scoring import Guesses, play
from leakgrid.games.worst_case import report
from leakgrid.games.worst_case.canaries import FEWEST, KINDS, PUBLIC_ROWS_PER_CANARY, Planted, Planting
from leakgrid.games.worst_case.metrics import ORDINARY, WORST_AUC, WORST_METRICS, WORST_TPR
from leakgrid.games.worst_case.references import own_scores, unlike_references
from leakgrid.games.worst_case.turns import FEWEST_FOR_TURNS, pairs_of, take_turns
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Question
from leakgrid.stats.roc import Roc, pooled_figures
from leakgrid.utils.errors import InputError
from leakgrid.utils.subsets import halves

CANARY_POPULATION = 300
CONFIDENCE = 1 - 0.05 / (len(KINDS) + 1)
"""Of each kind's interval, so that the interval of the worst kind holds 95% of the time."""
SPARED = Notice(
    "spared canaries",
    "ordinary rows leak more than any canary, so the worst case is unknown; the defense may drop odd rows",
)


@dataclass(frozen=True, kw_only=True)
class WorstGuesses(Guesses):
    canary_scores: Tensor
    """Shaped (kinds, turns, canaries)."""
    fits: Tensor
    """Shaped (models, canaries): what the target and each reference give a canary's own label."""
    hits: Tensor
    """Shaped (models, rows): how right each is on some public rows."""


class WorstCaseLimits(MembershipLimits):
    weak = (
        f"other attacks can miss most of what LiRA finds; run lira with {FEWEST_FOR_TURNS} references or more"
    )

    def can_clear(self, entry: Entry) -> bool:
        return all(record.details["score"].get("turns", 0) > 1 for record in entry.finished)

    def too_little_data(self, entry: Entry, metric: Metric) -> str | None:
        return super().too_little_data(entry, AUC if metric == WORST_AUC else TPR_AT_1PCT)

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        return "the interval straddles the ceiling; more references, rows or seeds would narrow it"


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
        from_other_games=report.with_canaries,
        contradicts=report.contradicts,
    )
    limits = WorstCaseLimits()
    reads = ("images", "table")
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
        ordinary, members = rows[data.ordinary], inside[0, data.ordinary]
        included, persons = inside[1:, data.ordinary] if references else None, self.split(data).persons
        features = ordinary.inputs.flatten(1) if attack.reads_features else None
        usual = play(attack, model, ordinary, members, population, references, included, features, persons)
        models, few = [model, *references], population[:CANARY_POPULATION]
        turns = [take_turns(attack, models, inside[:, kind], rows[kind], few) for kind in data.kinds.values()]
        return WorstGuesses(
            queries=usual.queries + sum(queries for _, queries in turns),
            scores=usual.scores,
            canary_scores=torch.stack([scores for scores, _ in turns]),
            fits=torch.stack([own_scores(each, rows[data.canaries]) for each in models]),
            hits=torch.stack([hits(in_batches(each, few.inputs), few.labels).cpu() for each in models]),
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
        aucs, rates = zip(*kinds.values(), strict=True)
        figures = {**usual.figures, WORST_AUC: highest(aucs), WORST_TPR: highest(rates)}
        found = {name: {WORST_AUC.column: auc, WORST_TPR.column: tpr} for name, (auc, tpr) in kinds.items()}
        details = {**usual.details, "kinds": found, "canaries": data.each, "turns": len(pairs)}
        members = torch.stack([inside[:, kind] for kind in data.kinds.values()])
        blind = [name for name, scores in zip(KINDS, guesses.canary_scores, strict=True) if scores.std() == 0]
        warnings = (Notice("same scores", "the attack gave every {n} canary one score", n=n) for n in blind)
        unlike = unlike_references(guesses.fits, self._inside(data)[:, data.canaries], guesses.hits)
        spared = all(rates[-1].value > rate.high for rate in rates[:-1])
        warning = usual.warning or next(warnings, None) or unlike or (SPARED if spared else None)
        columns = {"worst_kind": max(kinds, key=lambda name: [i.value for i in reversed(kinds[name])])}
        return Score(figures, details, usual.answers | {"canary_members": members}, warning, columns)

    def _inside(self, data: Data) -> Tensor:
        """Which private rows each model trained on: the target, then the references."""
        own = super().split(data).members[None]
        if not (count := self.attacker.reference_count):
            return own
        seed = self.cell.seed_for("references")
        return torch.cat([own, halves(len(data.private), count, seed, data.pinned, data.persons)])

    def split(self, data: Data) -> Split:
        return super().split(data)[cast(Planted, data).ordinary]
