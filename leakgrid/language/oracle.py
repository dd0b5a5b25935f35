"""An attack's only way to a language model."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from leakgrid.language.model import Decoder, LanguageModel
from leakgrid.language.scores import TokenScores, finite
from leakgrid.language.texts import RenderedText, Text
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.utils.meter import Meter


class LanguageOracle(Meter):
    """One query is a text that is scored or continued, or a prefix that is advanced by one token."""

    def __init__(
        self,
        model: LanguageModel,
        budget: int = sys.maxsize,
        prompt: RenderedText | None = None,
        candidates: TokenScores | None = None,
    ) -> None:
        """Prefixes follow the `prompt`. `candidates` is the model's stored pass over a challenge's texts."""
        super().__init__(budget)
        self._model, self._candidates, self.prompt = model, candidates, prompt
        self.can_advance = "whole distributions" not in model.lacks

    def score(self, texts: Iterable[Text]) -> TokenScores:
        rendered = list(map(self._model.render, texts))
        self.charge(len(rendered))
        return self._model.score(rendered).only_scored()

    def score_candidates(self, handles: Tensor) -> TokenScores:
        assert self._candidates is not None
        self.charge(len(handles))
        return self._candidates[handles.cpu()].only_scored()

    def generate(self, prompts: Sequence[tuple[RenderedText, int]]) -> list[str]:
        self.charge(len(prompts))
        return self._model.generate(prompts)

    def start(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Open a prefix with `tokens`. Gives what `advance` gives after the last of them."""
        state = self._decoder.state
        for token in (self.tokenizer.start, *tokens):
            state, bits = self.advance(state, torch.tensor([token], device=self.device))
        return state, bits

    @torch.no_grad()
    def advance(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the new state, and the cost in bits of every token that could come next."""
        self.charge(len(tokens))
        state, logits = self._decoder.step(state, tokens)
        return state, finite(logits.log_softmax(-1).div_(-math.log(2)))

    def verify(self) -> None:
        if not self.used:
            raise RuntimeError("the attack never queried the model")

    @property
    def tokenizer(self) -> Tokenizer:
        return self._decoder.tokenizer

    @property
    def device(self) -> torch.device:
        return self._decoder.state.device

    @cached_property
    def batch(self) -> int:
        """How many prefixes to advance at once. Each depth of a walk holds their scores."""
        return min(2048, max(16, 2**24 // max(len(self.tokenizer.pieces), self._decoder.state.numel())))

    @cached_property
    def _decoder(self) -> Decoder:
        return self._model.decoder(self.prompt)
