"""A language model that is given. Its stage "model" checks the pass over the texts, and sums it up."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from leakgrid.core.cell import Cell
from leakgrid.core.data import Data
from leakgrid.core.metric import ACCURACY, MEMBER_ACCURACY
from leakgrid.core.notice import Notice
from leakgrid.core.source import Description, Plan
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.language.model import LanguageModel
from leakgrid.language.scores import TokenScores
from leakgrid.language.texts import RenderedText
from leakgrid.models.language.local import LocalModel
from leakgrid.targets.given.loaded_language import SHARD, LoadedLanguageModel
from leakgrid.targets.given.target import why_not_trained_with
from leakgrid.targets.token_scores import BASE, OWN, LanguageSource
from leakgrid.utils.fingerprint import fingerprint

UNCHANGED = 0.01
"""Nats a token, below which two models are the same but for rounding."""


@dataclass
class GivenLanguageSource(LanguageSource):
    local: ClassVar[bool] = True

    cell: Cell
    loaded: LoadedLanguageModel

    def __post_init__(self) -> None:
        loaded, options = self.loaded, self.loaded.options
        self.canaries = loaded.canaries
        self.patterns, self.show_personal = options.patterns, options.show_personal
        if self.canaries:
            budget = loaded.meter.budget // (2 if loaded.candidates else 1)
            requests = budget if "whole distributions" in loaded.model.lacks else None
            attack = self.cell.attack.for_canaries(self.canaries, requests)
            self.cell = replace(self.cell, attack=attack, shown_as=self.cell.names)

    def why_not_applicable(self, data: Data) -> Notice | None:
        for_a_control = "audit its base model to see what no leakage scores"
        if reason := why_not_trained_with(self.cell.training.name, for_a_control):
            return reason
        for need in self.cell.attack.text_access:
            if why := self.loaded.model.lacks.get(need):
                return Notice("no access", "it needs {need}: {why}", need=need, why=why)
            if need == "a base model" and self.loaded.base is None:
                wording = "it needs a base model: give --base, the model that this one was fine-tuned from"
                return Notice("no base model", wording, options=["--base"])
        return None

    def language_model(self, context: Context) -> LanguageModel:
        return self.loaded.model

    def base_model(self, context: Context) -> LanguageModel | None:
        return self.loaded.base

    def texts(self, data: Data) -> Sequence[RenderedText]:
        return self.loaded.data.texts

    def scoring_stages(self, plan: Plan, data: Data) -> dict[str, Stage]:
        hashes, stages = self.loaded.data.candidates.inputs, dict[str, Stage]()
        for role, model in ((OWN, self.loaded.model), (BASE, self.loaded.base)):
            if model and "log-probabilities" not in model.lacks:
                for first in range(0, len(hashes), SHARD):
                    texts = slice(first, first + SHARD)
                    identity = {"model": model.identity, "texts": fingerprint(hashes[texts])}
                    stages |= self._scoring_stage(role, texts, identity)
        return stages

    def token_scores(self, context: Context) -> tuple[TokenScores | None, TokenScores | None]:
        own, base = super().token_scores(context)
        return own and self.loaded.on(self.cell.part or self.loaded.parts[0], own), base

    def model_stage(self, plan: Plan, data: Data) -> Stage:
        identity = {
            "data": data.digest,
            "models": [each and each.identity for each in (self.loaded.model, self.loaded.base)],
            "part": self.loaded.parts[0],
            "sought": fingerprint((self.canaries and self.canaries.model_dump_json(), self.patterns)),
        }
        return Stage("given", identity, self._summary, self.scoring_stages(plan, data), local=True)

    def attack_identity(self) -> dict[str, Any]:
        return {"part": self.cell.part}

    def utility(self, context: Context) -> dict[str, Any]:
        return context.inputs["model"].info["utility"]

    def describe(self, stages: Sequence[Mapping[str, Any]]) -> Description:
        loaded, data = self.loaded, self.loaded.data
        facts = {"Base model": loaded.base.name if loaded.base else "none"}
        if loaded.candidates:
            facts["Texts"] = f"{len(data.private):,} members, {len(data.evaluation):,} non-members"
            if len(data.members) < len(loaded.candidates):
                facts["Texts"] += f", drawn from {len(loaded.candidates):,} to fit the budget"
            scored = ", ".join(loaded.parts) if loaded.parts != ["answers"] else "all"
            facts["Scored"] = f"{scored}, in windows of up to {loaded.model.window:,} tokens"
        return Description(facts | ({"Requests sent": f"{loaded.meter.used:,}"} if loaded.meter.used else {}))

    def _summary(self, context: Context) -> Artifact:
        """Of the usual part, whichever cell runs it."""
        own, base = super().token_scores(context)
        own = own and self.loaded.on(self.loaded.parts[0], own)
        warning = self._warning(own, base)
        found = {"warning": warning and asdict(warning), "utility": self._perplexities(own) if own else {}}
        return Artifact(info={"guarantee": None, "metrics": {}, "details": {}, **found})

    def _perplexities(self, own: TokenScores) -> dict[str, float]:
        members, columns = self.loaded.data.members, {}
        for side, accuracy, name in ((members, MEMBER_ACCURACY, "member_"), (~members, ACCURACY, "")):
            tokens = own.scored & side[own.owners]
            columns[f"{name}perplexity"] = math.exp(-own.log_probs[tokens].double().mean())
            if own.top is not None:
                columns[accuracy.column] = own.top[tokens].double().mean().item()
        return columns

    def _warning(self, own: TokenScores | None, base: TokenScores | None) -> Notice | None:
        """A pass needs a sign that the model was fine-tuned from this base, on texts like these."""
        model, parent = self.loaded.model, self.loaded.base
        if parent and isinstance(model, LocalModel) and not model.descends_from(parent):
            wording = "it was not fine-tuned from {base}, whose weights are unrelated; check --base"
            return Notice("other base", wording, base=parent.name)
        if not (own and base):
            return None
        gains = (own.log_probs - base.log_probs)[own.scored & self.loaded.data.members[own.owners]]
        if gains.abs().mean() < UNCHANGED:
            wording = "it answers just as its base model does; check that it is the fine-tuned model"
            return Notice("same as base", wording)
        if gains.mean() <= 0:
            return Notice(
                "no gain",
                "it fits its members no better than its base model does; check that they are its training "
                "texts, spelt as in training, and that the model and --base are not swapped",
            )
        return None
