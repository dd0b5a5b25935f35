"""How a language model's pass over the texts is stored, once for all the attacks."""

from abc import ABC
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from leakgrid.core.capabilities import TokenScorer
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.language.scores import TokenScores

OWN, BASE = "own scores", "base scores"


class LanguageSource(TokenScorer, ABC):
    def token_scores(self, context: Context) -> tuple[TokenScores | None, TokenScores | None]:
        return _stored(OWN, context), _stored(BASE, context)

    def _scoring_stage(
        self, role: str, texts: slice, identity: Mapping[str, Any], **inputs: Stage
    ) -> dict[str, Stage]:
        stage = Stage("read", identity, partial(self._score, role, texts), inputs, self.local)
        return {f"{role} {texts.start}": stage}

    def _score(self, role: str, texts: slice, context: Context) -> Artifact:
        model = self.language_model(context) if role == OWN else self.base_model(context)
        assert model is not None
        return Artifact(model.score(self.texts(context.data)[texts]).tensors())


def _stored(role: str, context: Context) -> TokenScores | None:
    shards = [stored.tensors for name, stored in context.inputs.items() if name.startswith(role)]
    return TokenScores(**{k: torch.cat([each[k] for each in shards]) for k in shards[0]}) if shards else None
