"""How a language model's pass over the texts is stored, once for all the attacks."""

from abc import ABC
from collections.abc import Mapping
from functools import partial
from typing import Any

from leakgrid.core.artifact import Artifact
from leakgrid.core.capabilities import TokenScorer
from leakgrid.core.source import ModelSource
from leakgrid.core.stage import Context, Stage
from leakgrid.language.scores import TokenScores

OWN, BASE = "own scores", "base scores"


class LanguageSource(ModelSource, TokenScorer, ABC):
    def token_scores(self, context: Context) -> tuple[TokenScores | None, TokenScores | None]:
        own, base = (
            [stored.tensors for name, stored in context.inputs.items() if name.startswith(role)]
            for role in (OWN, BASE)
        )
        return TokenScores.joined(own) if own else None, TokenScores.joined(base) if base else None

    def _scoring_stage(
        self, role: str, texts: slice, identity: Mapping[str, Any], **inputs: Stage
    ) -> dict[str, Stage]:
        stage = Stage("read", identity, partial(self._score, role, texts), inputs, self.local)
        return {f"{role} {texts.start}": stage}

    def _score(self, role: str, texts: slice, context: Context) -> Artifact:
        model = self.language_model(context) if role == OWN else self.base_model(context)
        assert model is not None
        return Artifact(model.score(self.texts(context.data)[texts]).tensors())
