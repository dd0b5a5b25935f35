"""The stages of a cell whose language model is given. The stage "model" holds its pass over the texts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch

from leakgrid.core.artifact import Artifact
from leakgrid.core.capabilities import TokenScorer
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data
from leakgrid.core.metric import ACCURACY, MEMBER_ACCURACY
from leakgrid.core.readings import Readings
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.core.source import Description, ModelSource, Plan
from leakgrid.core.stage import Context, Stage
from leakgrid.core.text_model import TextModel, passages_of
from leakgrid.models.language.local import LocalModel
from leakgrid.targets.language.opened import SHARD, OpenedLanguage
from leakgrid.utils.fingerprint import fingerprint

OWN, BASE = "own ", "base "
UNCHANGED = 0.01
"""Nats a token, below which two models are the same but for rounding."""


@dataclass
class LanguageSource(ModelSource, TokenScorer):
    local: ClassVar[bool] = True

    cell: Cell
    opened: OpenedLanguage

    def __post_init__(self) -> None:
        opened = self.opened
        if opened.planted:
            budget = opened.meter.budget // (2 if opened.sides.kept else 1)
            attack = self.cell.attack.for_canaries(opened.planted, None if opened.model.steps else budget)
            self.cell = replace(self.cell, attack=attack, shown_as=self.cell.names)

    def why_not_applicable(self, data: Data) -> str | None:
        training, attack = self.cell.training.name, self.cell.attack
        if training == CONTROL:
            return "a given model has no untrained twin; audit its base model to see what no leakage scores"
        if training != UNDEFENDED:
            return f"{training} trains the model, and this one is trained already"
        lacks = self.opened.lacks
        return next((f"it needs {need}: {lacks[need]}" for need in attack.text_access if need in lacks), None)

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        model, base, shards = self.opened.model, self.opened.base, {}
        readers = {role: each for role, each in ((OWN, model), (BASE, base)) if each and each.reads}
        for first in range(0, len(passages_of(data)), SHARD):
            texts = fingerprint(self.opened.data.candidates.inputs[first : first + SHARD])
            for role, reader in readers.items():
                work = partial(_read, reader, slice(first, first + SHARD))
                shards[f"{role}{first}"] = Stage(
                    "read", {"model": reader.identity, "texts": texts}, work, local=True
                )
        identity = {
            "data": data.digest,
            "models": [each and each.identity for each in (model, base)],
            "part": self.opened.parts[0],
            "sought": fingerprint(
                (self.opened.planted and self.opened.planted.model_dump_json(), self.opened.options.patterns)
            ),
        }
        return Stage("given", identity, self._join, shards, local=True)

    def readings(self, context: Context) -> tuple[Readings | None, Readings | None]:
        stored, part = context.inputs["model"].tensors, self.cell.part
        own = Readings.of(stored, OWN)
        return self.opened.on(part, own) if own and part else own, Readings.of(stored, BASE)

    def attack_identity(self) -> dict[str, Any]:
        return {"part": self.cell.part}

    def serve(self, context: Context, dtype: torch.dtype = torch.float32) -> TextModel:
        return self.opened.model

    def serve_base(self) -> TextModel | None:
        return self.opened.base

    def utility(self, context: Context) -> dict[str, Any]:
        own, members, columns = (
            Readings.of(context.inputs["model"].tensors, OWN),
            self.opened.data.members,
            {},
        )
        for side, accuracy, name in (
            ((members, MEMBER_ACCURACY, "member_"), (~members, ACCURACY, "")) if own else ()
        ):
            assert own is not None
            tokens = own.scored & side[own.owners]
            columns[f"{name}perplexity"] = math.exp(-own.log_probs[tokens].double().mean())
            if own.top is not None:
                columns[accuracy.column] = own.top[tokens].double().mean().item()
        return columns

    def describe(self, stages: Sequence[Mapping[str, Any]]) -> Description:
        opened, data = self.opened, self.opened.data
        facts = {"Base model": opened.base.name if opened.base else "none"}
        if opened.sides.files:
            facts["Texts"] = f"{len(data.private):,} members, {len(data.evaluation):,} non-members"
            if len(data.members) < len(opened.sides.kept):
                facts["Texts"] += f", drawn from {len(opened.sides.kept):,} to fit the budget"
            scored = ", ".join(opened.parts) if opened.parts != ["answers"] else "all"
            facts["Scored"] = f"{scored}, in windows of up to {opened.model.window:,} tokens"
        return Description(facts | ({"Requests sent": f"{opened.meter.used:,}"} if opened.meter.used else {}))

    def _join(self, context: Context) -> Artifact:
        def joined(role: str) -> Readings | None:
            parts = [Readings(**s.tensors) for name, s in context.inputs.items() if name.startswith(role)]
            return Readings.joined(parts) if parts else None

        own, base = joined(OWN), joined(BASE)
        own = own and self.opened.on(self.opened.parts[0], own)
        tensors = own.tensors(OWN) if own else {}
        tensors |= replace(base, standardised=None).tensors(BASE) if base else {}
        info: dict[str, Any] = {"guarantee": None, "metrics": {}, "details": {}}
        return Artifact(tensors, info | {"warning": self._doubt(own, base)})

    def _doubt(self, own: Readings | None, base: Readings | None) -> str | None:
        """A pass needs a sign that the model was fine-tuned from this base, on texts like these."""
        model, parent = self.opened.model, self.opened.base
        if parent and isinstance(model, LocalModel) and not model.descends_from(parent):
            return f"it was not fine-tuned from {parent.name}, whose weights are unrelated; check --base"
        if not (own and base):
            return None
        gains = (own.log_probs - base.log_probs)[own.scored & self.opened.data.members[own.owners]]
        if gains.abs().mean() < UNCHANGED:
            return "it answers just as its base model does; check that it is the fine-tuned model"
        if gains.mean() <= 0:
            return (
                "it fits its members no better than its base model does; check that they are its training "
                "texts, spelt as in training, and that the model and --base are not swapped"
            )
        return None


def _read(model: TextModel, texts: slice, context: Context) -> Artifact:
    return Artifact(model.read(passages_of(context.data)[texts]).tensors())
