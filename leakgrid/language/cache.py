"""A key-value cache for a tree of prefixes, so that a step costs one token however deep it is."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from leakgrid.utils.seeds import generator

Forward = Callable[[Tensor], Tensor]
"""From prefixes of one length to the logits of their next tokens."""
MOST_BYTES = 2**29


class PrefixCache:
    """Each prefix keeps the keys and values of its last token alone, and shares its ancestors'."""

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
        while len(self._kept) * token.nbytes > MOST_BYTES:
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
    plain = model(paths, attention_mask=torch.ones_like(paths), use_cache=False).logits[:, -1].float()
    cache = PrefixCache(model)
    try:
        cache(paths[:, :-1])
        cached = cache(paths).float()
    except (AttributeError, TypeError, ValueError, RuntimeError, LookupError):
        return False
    tolerance = max(1e-4, 8 * torch.finfo(embeddings.dtype).eps)
    return bool((cached - plain).abs().max() <= tolerance * plain.abs().max())
