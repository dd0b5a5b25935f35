"""A Hugging Face model as a `LanguageModel`."""

from typing import Any

import torch
from torch import Tensor, nn

from leakgrid.language.cache import Forward, PrefixCache, can_cache
from leakgrid.language.model import Step
from leakgrid.language.network import USUAL_WINDOW, CausalNetwork
from leakgrid.language.secret_format import LONGEST
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.utils.seeds import generator


class Transformer(CausalNetwork):
    """Its state is the tokens read so far, which suits every architecture, whatever it would cache."""

    _EMPTY = -1

    def __init__(self, tokenizer: Tokenizer, model: Any, window: int = USUAL_WINDOW) -> None:
        super().__init__(tokenizer, window)
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return logits_of(self.model, tokens)[..., : self.vocabulary_size]

    def blank_state(self, prefixes: int) -> Tensor:
        return torch.full((prefixes, LONGEST + 2), self._EMPTY, device=next(self.parameters()).device)

    def state_after(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[None], self.blank_state(1)], dim=1)

    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self._step(lambda paths: logits_of(self.model, paths, logits_to_keep=1)[:, -1], state, tokens)

    def stepper(self) -> Step:
        if not can_cache(self.model):
            return self.step
        cache = PrefixCache(self.model)
        return lambda state, tokens: self._step(cache, state, tokens)

    def _step(self, next_logits: Forward, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        positions, width = (state != self._EMPTY).sum(dim=1), len(self.tokenizer.pieces)
        state = state.scatter(1, positions[:, None], tokens[:, None])
        if len(lengths := (positions.unique() + 1).tolist()) == 1:
            return state, next_logits(state[:, : lengths[0]])[:, :width].float()
        logits = torch.empty(len(state), width, device=state.device)
        for length in lengths:
            rows = positions == length - 1
            logits[rows] = next_logits(state[rows, :length])[:, :width].float()
        return state, logits


def logits_of(model: nn.Module, tokens: Tensor, **options: int) -> Tensor:
    return model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False, **options).logits


@torch.no_grad()
def reads_ahead(model: Any) -> bool:
    """Whether later tokens change earlier logits. No setting in a configuration tells that reliably."""
    embeddings = model.get_input_embeddings().weight
    tokens = torch.randint(len(embeddings), (2, 8), generator=generator(0, "causality"))
    tokens[1, :4] = tokens[0, :4]
    first, second = (logits_of(model.eval(), row[None].to(embeddings.device))[0].float() for row in tokens)
    change = (first - second).abs()
    # Mixtures of experts differ in their rounding.
    return bool(change[:4].max() > max(1e-4, 8 * torch.finfo(embeddings.dtype).eps) * change[4:].max())
