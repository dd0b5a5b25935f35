"""The attacker scores candidate rows. A model that leakgrid trains has seen a random half of them."""

from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.data import Data, DataKind, FinishedData, Rows
from leakgrid.core.metric import MODEL_FREE_AUC
from leakgrid.core.model import Model
from leakgrid.core.source import Plan
from leakgrid.core.stage import Context, Stage
from leakgrid.core.text_model import NEEDS_TEXTS
from leakgrid.games.game import Game, Score
from leakgrid.games.membership import report, risk_tables
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.groups import WORST_GROUP_AUC, by_group, worst_group
from leakgrid.games.membership.limits import MembershipLimits
from leakgrid.games.membership.metrics import AUC, BY_PERSON, METRICS, grade
from leakgrid.games.membership.pairing import paired_auc, repeats
from leakgrid.games.membership.positive_control import positive_control
from leakgrid.games.membership.scoring import Guesses, play
from leakgrid.games.membership.texts import recalled
from leakgrid.reports.results import Question
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import fingerprint
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.subsets import numbered, random_half

FEWEST_CANDIDATES = 200
"""With fewer, no threshold has a false-positive rate as low as 1%."""
FEWEST_TO_LEARN_FROM = 20
MOST_POPULATION = 2500


class RandomHalf(Plan):
    name: ClassVar[str] = "a random half"

    def members(self, data: Data, seed: int) -> Tensor:
        if data.caveat:  # An epsilon is to cover a user's file, so no row may decide another's side.
            half = (
                row_hashes(data.private.inputs if data.hashes is None else data.hashes, seed, "half") % 2 == 1
            )
        else:
            half = random_half(len(data.private), seed)
        return half | (torch.arange(len(half)) >= len(half) - data.pinned)

    def rows(self, data: Data, seed: int) -> Rows:
        return data.private[self.members(data, seed)]

    def row_count(self, data: Data) -> int:
        return (len(data.private) + data.pinned) // 2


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
        paired=paired_auc,
    )
    limits = MembershipLimits()
    reads: ClassVar[tuple[DataKind, ...]] = ("images", "table", "text")
    companions: ClassVar[tuple[str, ...]] = ("loss", "whole-answer")
    text_companions: ClassVar[tuple[str, ...]] = ("loss", "combined")

    @property
    def attacker(self) -> MembershipAttack:
        return cast(MembershipAttack, self.cell.attack)

    def check(self, data: Data) -> None:
        if data.kind == "text" and not len(data.private):
            raise InputError(NEEDS_TEXTS)
        members, name = self._members(data), self.attacker.name
        learns = self.attacker.reference_count or self.attacker.folds > 1
        if len(members) < FEWEST_CANDIDATES and (learns or not self.cell.target.finished):
            raise InputError(
                f"{name} needs at least {FEWEST_CANDIDATES} rows, and there are {len(members)}: "
                "fewer cannot show a false-positive rate of 1%"
            )
        _, places = numbered(len(members), None if data.persons is None else data.persons[: len(members)])
        fewest = min(len(places[side].unique()) for side in (members, ~members))
        if fewest < (needed := FEWEST_TO_LEARN_FROM if learns else 1):
            counted = "" if data.persons is None else ", counting each person once"
            raise InputError(f"{name} needs at least {needed} members and as many non-members{counted}")

    def plan(self) -> Plan:
        return Plan() if self.cell.target.finished else RandomHalf()

    def budget(self, data: Data) -> int:
        return self.attacker.budget(len(self._members(data)), min(len(data.public), MOST_POPULATION))

    def attack_needs(self, data: Data, device: torch.device, load: Callable[[str], Data]) -> dict[str, Stage]:
        if data.kind == "text":
            return self.source.reading_stages(self.plan(), data)
        return self._reference_stages(data, device)

    def score_needs(self, data: Data, device: torch.device) -> dict[str, Stage]:
        return self._reference_stages(data, device) if self._is_controlled else {}

    def attack(self, context: Context) -> Guesses:
        data, device = context.data, context.device
        if data.kind == "text":
            return play(self.attacker, *recalled(*self.source.readings(context)), self._members(data))
        rows, members = self._candidates(data, self.attacker.makes_up_rows)
        population = data.public[torch.randperm(len(data.public))[:MOST_POPULATION]].to(device)
        model = self.source.serve(context, torch.float64)
        features = None
        if self.attacker.reads_features:
            features = data.features if isinstance(data, FinishedData) else data.private.inputs.flatten(1)
            features = features[self.source.attacked_rows(data)]
        references = self._references(context)
        played = self.attacker, model, rows.to(device), members, population or None, *references
        return play(*played, features, self._persons(data))

    def score_identity(self, data: Data) -> dict[str, Any]:
        if not isinstance(data, FinishedData):
            return {"places": fingerprint(_places(data, slice(None)))}
        people = fingerprint((data.where(0), _places(data, slice(None)), data.groups))
        return {"people": people, "alike": self.source.shares_its_recipe}

    def score(self, context: Context) -> Score:
        data, scores = context.data, Guesses.of(context.inputs["evidence"]).scores
        rows, members = self._candidates(data, False)
        numbers = torch.arange(len(self._members(data)))[self.source.attacked_rows(data)]
        persons = self._persons(data)
        owners = None if persons is None else persons.numpy()
        figures, details = grade(
            scores.numpy(),
            members.numpy(),
            rows.labels.numpy(),
            data.classes,
            lambda row: _where(data, int(numbers[row])),
            owners,
        )
        answers = {"members": members, "rows": numbers}
        if isinstance(data, FinishedData) and len(data.places):
            answers["places"] = _places(data, numbers.numpy())
            details["groups"] = by_group(
                scores.numpy(), members.numpy(), data.groups, numbers.numpy(), owners
            )
            details["people"] = fingerprint((data.candidates.labels, data.members))
            figures |= worst_group(details["groups"])
        if data.kind == "images" and not self.cell.target.finished:
            answers["most_exposed"] = rows.inputs[[exposed["row"] for exposed in details["most_exposed"]]]
        warning = "the attack gave every row the same score" if scores.min() == scores.max() else None
        columns = {}
        references, included = self._references(context)
        if included is not None:
            model = self.source.serve(context, torch.float64)
            played = self.attacker, model, rows.to(context.device), members, references, included
            control, details["repeats"] = positive_control(*played, persons), repeats(*played)
            details["control"] = {metric.column: interval for metric, interval in control.figures.items()}
            warning = warning or (None if self.source.shares_its_recipe else control.doubt)
            columns = {
                f"control_{k}": v for m, found in control.figures.items() for k, v in m.columns(found).items()
            }
        return Score(figures, details, answers, warning, columns)

    @property
    def _is_controlled(self) -> bool:
        """References that leakgrid trains by its own recipe are like the model by construction."""
        return self.cell.target.finished and bool(self.attacker.clears)

    def _members(self, data: Data) -> Tensor:
        if isinstance(data, FinishedData):
            return data.members
        return RandomHalf().members(data, self.cell.seed_for("plan"))

    def _candidates(self, data: Data, are_read: bool) -> tuple[Rows, Tensor]:
        rows, attacked_rows = data.private, self.source.attacked_rows(data)
        if isinstance(data, FinishedData):
            rows = data.candidates if are_read else Rows(data.tokens, data.candidates.labels)
        return rows[attacked_rows], self._members(data)[attacked_rows]

    def _persons(self, data: Data) -> Tensor | None:
        """Those of the candidates that are attacked."""
        if data.persons is None:
            return None
        return data.persons[: len(self._members(data))][self.source.attacked_rows(data)]

    def _reference_stages(self, data: Data, device: torch.device) -> dict[str, Stage]:
        return {
            f"references {place}": stage
            for place, stage in enumerate(self.source.reference_stages(data, device))
        }

    def _references(self, context: Context) -> tuple[list[Model], Tensor | None]:
        stored = [artifact for role, artifact in context.inputs.items() if role.startswith("references")]
        return self.source.serve_references(context, stored) if stored else ([], None)


def _where(data: Data, row: int) -> str:
    if isinstance(data, FinishedData):
        return data.where(row)
    return str(data.places[row] if len(data.places) else row)


def _places(data: Data, rows: np.ndarray | slice) -> Tensor:
    """As bytes, since the store holds tensors alone."""
    text = "\0".join(map(str, np.asarray(data.places)[rows].tolist()))
    return torch.from_numpy(np.frombuffer(text.encode(errors="replace"), np.uint8).copy())
