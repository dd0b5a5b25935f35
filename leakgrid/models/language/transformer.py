"""A Hugging Face model and its tokenizer as a `LanguageModel`."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from leakgrid.core.language import LanguageModel, Step, Vocabulary
from leakgrid.core.secret_format import LONGEST
from leakgrid.models.language.cache import Forward, PrefixCache, can_cache
from leakgrid.utils.errors import InputError
from leakgrid.utils.seeds import generator


class Subwords(Vocabulary):
    by_character = False

    def __init__(self, tokenizer: Any, start: int | None = None) -> None:
        self._tokenizer = tokenizer
        openers = [
            token for token in (start, tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None
        ]
        if not openers or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"{tokenizer.name_or_path} has no tokenizer with a token that can open a record")
        self.start = openers[0]
        # Some tokenizers drop a leading space, so each token is spelt as it is after another.
        anchor = Subwords.encode(self, ["a"])[0]
        pairs = [anchor, *([*anchor, token] for token in range(len(tokenizer)))]
        alone, *spelt = tokenizer.batch_decode(
            pairs, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        self.pieces = [text.removeprefix(alone) for text in spelt]

    def __deepcopy__(self, memo: dict) -> Self:
        """It never changes, and DP-SGD copies a network for every record."""
        return self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return encoded["input_ids"]


class Transformer(LanguageModel):
    """Its state is the tokens read so far, which suits every architecture, whatever it would cache."""

    _EMPTY = -1

    def __init__(self, vocabulary: Vocabulary, model: nn.Module, lead: Sequence[int] = ()) -> None:
        """Stepping takes `lead` as read already."""
        super().__init__(vocabulary)
        self.model, self._lead = model, list(lead)

    def forward(self, tokens: Tensor) -> Tensor:
        return logits_of(self.model, tokens)[..., : len(self.vocabulary.pieces)]

    def blank_state(self, prefixes: int) -> Tensor:
        state = torch.tensor(
            self._lead + [self._EMPTY] * (LONGEST + 2), device=next(self.parameters()).device
        )
        return state.repeat(prefixes, 1)

    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self._step(lambda paths: logits_of(self.model, paths, logits_to_keep=1)[:, -1], state, tokens)

    def stepper(self) -> Step:
        if not can_cache(self.model):
            return self.step
        cache = PrefixCache(self.model)
        return lambda state, tokens: self._step(cache, state, tokens)

    def _step(self, next_logits: Forward, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        positions, width = (state != self._EMPTY).sum(dim=1), len(self.vocabulary.pieces)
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
