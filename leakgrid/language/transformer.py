"""A Hugging Face model as a `LanguageModel`, with a key-value cache for a tree of prefixes."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from leakgrid.language.model import Step
from leakgrid.language.network import USUAL_WINDOW, CausalNetwork
from leakgrid.language.secret_format import LONGEST
from leakgrid.language.tokenizers import Tokenizer
from leakgrid.utils.seeds import generator

EMPTY = -1
MOST_CACHED_BYTES = 2**29


class Transformer(CausalNetwork):
    """Its state is the tokens read so far, which suits every architecture, whatever it would cache."""

    def __init__(self, tokenizer: Tokenizer, model: Any, window: int = USUAL_WINDOW) -> None:
        super().__init__(tokenizer, window)
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return logits_of(self.model, tokens)[..., : self.vocabulary_size]

    def blank_state(self, prefixes: int) -> Tensor:
        return torch.full((prefixes, LONGEST + 2), EMPTY, device=next(self.parameters()).device)

    def state_after(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[None], self.blank_state(1)], dim=1)

    def step(self, state: Tensor, tokens: Tensor, cache: Callable | None = None) -> tuple[Tensor, Tensor]:
        lengths, logits = (state != EMPTY).sum(dim=1) + 1, []
        state = state.scatter(1, lengths[:, None] - 1, tokens[:, None])
        for length in lengths.unique().tolist():
            paths = state[lengths == length, :length]
            logits.append(cache(paths) if cache else logits_of(self.model, paths, logits_to_keep=1)[:, -1])
        places = lengths.argsort(stable=True).argsort()
        return state, torch.cat(logits)[places, : len(self.tokenizer.pieces)].float()

    def stepper(self) -> Step:
        return partial(self.step, cache=PrefixCache(self.model)) if can_cache(self.model) else self.step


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


class PrefixCache:
    """A step costs one token at any depth: a prefix keeps its last token, and shares its ancestors'."""

    def __init__(self, model: Any) -> None:
        from transformers.modeling_outputs import CausalLMOutputWithPast

        self._model = model
        self._keyword = "cache" if "cache" in CausalLMOutputWithPast.__annotations__ else "past_key_values"
        """Releases of transformers differ in it."""
        self._kept: OrderedDict[tuple[int, ...], Tensor] = OrderedDict()

    def __call__(self, paths: Tensor) -> Tensor:
        prefixes = list(map(tuple, paths.tolist()))
        known = min(map(self._known, prefixes))
        output = self._model(
            paths[:, known:],
            attention_mask=torch.ones_like(paths),
            use_cache=True,
            logits_to_keep=1,
            **{self._keyword: self._past(prefixes, known) if known else None},
        )
        layers = output[self._keyword].layers
        parts = [part[:, :, known:] for layer in layers for part in (layer.keys, layer.values)]
        # Shaped (prefixes, tokens, keys and values of each layer, heads, width).
        for prefix, tokens in zip(prefixes, torch.stack(parts, 1).permute(0, 3, 1, 2, 4), strict=True):
            for length, token in enumerate(tokens, known + 1):
                self._kept[prefix[:length]] = token.contiguous().clone()
        while len(self._kept) * token.nbytes > MOST_CACHED_BYTES:
            self._kept.popitem(last=False)
        return output.logits[:, -1]

    def _known(self, prefix: tuple[int, ...]) -> int:
        """How many of its tokens need no work. Those become the last to be forgotten."""
        for length in range(1, len(prefix)):
            if prefix[:length] not in self._kept:
                return length - 1
            self._kept.move_to_end(prefix[:length])
        return len(prefix) - 1

    def _past(self, prefixes: list[tuple[int, ...]], known: int) -> Any:
        from transformers import DynamicCache

        kept = torch.stack([self._kept[prefix[: at + 1]] for prefix in prefixes for at in range(known)])
        parts, past = kept.unflatten(0, (-1, known)).permute(2, 0, 3, 1, 4), DynamicCache()
        for layer, (keys, values) in enumerate(parts.unflatten(0, (-1, 2))):
            past.update(keys, values, layer)
        return past


@torch.no_grad()
def can_cache(model: Any) -> bool:
    """By its behaviour, since some architectures keep a state of another kind."""
    embeddings = model.get_input_embeddings().weight
    paths = torch.randint(len(embeddings), (2, 4), generator=generator(0, "cache")).to(embeddings.device)
    plain, cache = logits_of(model, paths)[:, -1].float(), PrefixCache(model)
    try:
        cache(paths[:, :-1])
        cached = cache(paths).float()
    except (AttributeError, TypeError, ValueError, RuntimeError, LookupError):
        return False
    tolerance = max(1e-4, 8 * torch.finfo(embeddings.dtype).eps)
    return bool((cached - plain).abs().max() <= tolerance * plain.abs().max())
