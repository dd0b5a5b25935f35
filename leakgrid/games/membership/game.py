"""The attacker scores candidate rows. A model that can be retrained has seen a random half of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.capabilities import Retrainable, TokenScorer, WithReferences
from leakgrid.core.data import CLASSIFIED, Data, DataKind, Rows, Split
from leakgrid.core.metric import MODEL_FREE_AUC
from leakgrid.core.model import Model
from leakgrid.core.notice import Notice
from leakgrid.core.source import Plan, RandomHalf
from leakgrid.core.stage import Context, Stage
from leakgrid.games.game import Game, Score
from leakgrid.games.membership import report, risk_tables
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.groups import WORST_GROUP_AUC, by_group, worst_group
from leakgrid.games.membership.limits import MembershipLimits
from leakgrid.games.membership.metrics import AUC, BY_PERSON, METRICS, TPR_AT_1PCT, grade
from leakgrid.games.membership.reference_checks import positive_control, repeats
from leakgrid.games.membership.scoring import NEEDS_TEXTS, Guesses, play, play_on_texts
from leakgrid.reports.results import Question
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import fingerprint

FEWEST_CANDIDATES = 200
"""With fewer, no threshold has a false-positive rate as low as 1%."""
FEWEST_TO_LEARN_FROM = 20
MOST_POPULATION = 2500


class MembershipGame(Game):
    question = Question(
        "membership",
        "Can an attacker tell who was in the training data?",
        "AUC runs from 0.5 (a coin toss) to 1 (always right).",
        AUC,
        (*METRICS, WORST_GROUP_AUC, *BY_PERSON.values()),
        report.section,
        about_records=True,
        model_free=MODEL_FREE_AUC,
        tables=risk_tables.tables,
        sheets=(risk_tables.GROUPS, risk_tables.ROWS),
        paired=report.paired_auc,
        on_scorecard=(TPR_AT_1PCT,),
        by_group=risk_tables.auc_by_group,
    )
    limits = MembershipLimits()
    reads: ClassVar[tuple[DataKind, ...]] = (*CLASSIFIED, "text")
    rests_on_members = False  # It checks them itself.
    companions: ClassVar[tuple[str, ...]] = ("loss", "whole-answer")
    text_companions: ClassVar[tuple[str, ...]] = ("loss", "combined")
    attacker: MembershipAttack

    def check(self, data: Data) -> None:
        if data.kind == "text" and not len(data.private):
            raise InputError(NEEDS_TEXTS)
        split, name = self.split(data), self.attacker.name
        learns, count = self.attacker.reference_count or self.attacker.folds > 1, len(split.members)
        # Before a training is spent on them. A model that exists already may still be shown to leak.
        if count < FEWEST_CANDIDATES and (learns or self.source.has(Retrainable)):
            raise InputError(
                f"{name} needs at least {FEWEST_CANDIDATES} rows, and there are {count}: "
                "fewer cannot show a false-positive rate of 1%"
            )
        people = split.numbers if split.persons is None else split.persons
        fewest = min(len(people[side].unique()) for side in (split.members, ~split.members))
        if fewest < (needed := FEWEST_TO_LEARN_FROM if learns else 1):
            counted = "" if split.persons is None else ", counting each person once"
            raise InputError(f"{name} needs at least {needed} members and as many non-members{counted}")

    def plan(self) -> Plan:
        return RandomHalf()

    def budget(self, data: Data) -> int:
        return self.attacker.budget(len(self.split(data).members), min(len(data.public), MOST_POPULATION))

    def attack_needs(self, data: Data, device: torch.device, load: Callable[[str], Data]) -> dict[str, Stage]:
        if data.kind == "text":
            return self.source.as_a(TokenScorer).scoring_stages(self.plan(), data)
        return self._reference_stages(data, device)

    def score_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        """The positive control, unless the references are like the model by construction."""
        is_controlled = self.attacker.clears and not self.source.has(Retrainable)
        return self._reference_stages(data, device) if is_controlled else {}

    def attack(self, context: Context) -> Guesses:
        data, device = context.data, context.device
        if data.kind == "text":
            scorer, members = self.source.as_a(TokenScorer), self.split(data).members
            language_model = scorer.language_model(context)
            return play_on_texts(self.attacker, language_model, *scorer.token_scores(context), members)
        split = self._attacked(data, self.attacker.makes_up_rows)
        population = data.public[torch.randperm(len(data.public))[:MOST_POPULATION]].to(device)
        model = self.model(context, torch.float64)
        features = data.features[split.numbers] if self.attacker.reads_features else None
        played = self.attacker, model, split.rows.to(device), split.members, population or None
        return play(*played, *self._references(context), features, split.persons)

    def score_identity(self, data: Data) -> dict[str, Any]:
        people = fingerprint((data.place_of(0), _places(data, slice(None)), self.source.groupings(data)))
        return {"people": people, "alike": self._shares_its_recipe}

    def score(self, context: Context) -> Score:
        data, split = context.data, self._attacked(context.data, False)
        scores, members = Guesses.of(context.inputs["evidence"]).scores.numpy(), split.members.numpy()
        numbers, persons = split.numbers.numpy(), None if split.persons is None else split.persons.numpy()
        labels = split.rows.labels.numpy()
        figures, details = grade(scores, members, labels, data.classes, persons)
        for exposed in details["most_exposed"]:
            exposed["place"] = data.place_of(int(numbers[exposed["row"]]))
        answers = {"members": split.members, "rows": split.numbers}
        if len(data.places):
            answers["places"], everyone = _places(data, numbers), self.split(data)
            details["groups"] = by_group(scores, members, self.source.groupings(data), numbers, persons)
            details["people"] = fingerprint((everyone.rows.labels, everyone.members))
            figures |= worst_group(details["groups"])
        if data.kind == "images" and split.rows[:1].inputs.ndim == 4:  # Not tokens that stand for pictures.
            exposed_rows = torch.tensor([each["row"] for each in details["most_exposed"]], dtype=torch.long)
            answers["most_exposed"] = split.rows[exposed_rows].inputs
        blind = Notice("same scores", "the attack gave every row the same score")
        warning = blind if scores.min() == scores.max() else None
        columns = {}
        references, included = self._references(context)
        if included is not None:
            attack, models = self.attacker.unaltered(), [self.model(context, torch.float64), *references]
            inside, rows = torch.cat([split.members[None], included]), split.rows.to(context.device)
            control, unlike = positive_control(attack, models, inside, rows, persons)
            details["repeats"] = repeats(attack, models, inside, rows)
            details["control"] = {metric.column: interval for metric, interval in control.items()}
            warning = warning or (None if self._shares_its_recipe else unlike)
            columns = {f"control_{k}": v for m, found in control.items() for k, v in m.columns(found).items()}
        return Score(figures, details, answers, warning, columns)

    @property
    def _referenced(self) -> WithReferences | None:
        return self.source.as_a(WithReferences) if self.attacker.reference_count else None

    @property
    def _shares_its_recipe(self) -> bool:
        return self._referenced is None or self._referenced.shares_its_recipe

    def _attacked(self, data: Data, are_read: bool) -> Split:
        split = self.split(data)
        if not are_read:
            split = replace(split, rows=Rows(data.tokens[: len(split.rows)], split.rows.labels))
        return split[self._referenced.attacked_rows(data)] if self._referenced else split

    def _reference_stages(self, data: Data, device: torch.device) -> dict[str, Stage]:
        stages = self._referenced.reference_stages(data, device) if self._referenced else []
        return {f"references {place}": stage for place, stage in enumerate(stages)}

    def _references(self, context: Context) -> tuple[list[Model], Tensor | None]:
        stored = [artifact for role, artifact in context.inputs.items() if role.startswith("references")]
        referenced = self._referenced
        return referenced.serve_references(context, stored) if referenced and stored else ([], None)


def _places(data: Data, rows: np.ndarray | slice) -> Tensor:
    """As bytes, since the store holds tensors alone."""
    text = "\0".join(map(str, np.asarray(data.places)[rows].tolist()))
    return torch.from_numpy(np.frombuffer(text.encode(errors="replace"), np.uint8).copy())
