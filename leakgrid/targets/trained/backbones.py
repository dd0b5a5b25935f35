"""A pretrained encoder of pictures or of documents, which gives one row of features for each input."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from leakgrid.core.data import IGNORED, Rows
from leakgrid.data.documents import texts_of
from leakgrid.language.checkpoint import Checkpoint, most_tokens
from leakgrid.utils.errors import InputError

TEXTS_AT_ONCE, PIXELS_AT_ONCE, TOKENS_AT_ONCE, TOKEN_STEP = 1024, 2**18, 1024, 8


class Backbone(nn.Sequential):
    """Any layers that are appended to it get the features."""

    model: Any

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = checkpoint.encoder()

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs).float()
        # Each row by itself, so that no private row sets another's scale.
        signal = functional.layer_norm(features, features.shape[1:])
        for layer in list(self)[1:]:
            signal = layer(signal)
        return signal

    @abstractmethod
    def features(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def batches(self, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The places and the inputs of batches whose shape follows from any one of their rows.

        A row's features are then rounded alike, whichever other rows there are.
        """


class PictureBackbone(Backbone):
    """It resizes each batch, so pictures are never held at the size that it reads."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, checkpoint: Checkpoint, pixels: int | None) -> None:
        super().__init__(checkpoint)
        processor = checkpoint.image_processor()
        size = dict((getattr(processor, "do_center_crop", False) and processor.crop_size) or processor.size)
        self.side = pixels or size.get("height") or size["shortest_edge"]
        normalises = getattr(processor, "do_normalize", False)
        mean, deviation = (processor.image_mean, processor.image_std) if normalises else (0.0, 1.0)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1), persistent=False)
        takes = inspect.signature(self.model.forward).parameters
        self._options = {name: True for name in ("interpolate_pos_encoding",) if name in takes}

    def features(self, inputs: Tensor) -> Tensor:
        images = functional.interpolate(
            inputs, self.side, mode="bicubic", antialias=inputs.shape[2] > self.side
        )
        images = (
            ((images + 1) / 2).clamp(0, 1).expand(-1, getattr(self.model.config, "num_channels", 3), -1, -1)
        )
        images = ((images - self.mean) / self.deviation).to(self.model.dtype)
        states = self.model(pixel_values=images, **self._options).last_hidden_state.float()
        return states.mean((2, 3)) if states.ndim == 4 else torch.cat([states[:, 0], states.mean(1)], 1)

    def batches(self, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for places in _filled(torch.arange(len(inputs)), PIXELS_AT_ONCE // self.side**2):
            yield places, inputs[places]


class TextBackbone(Backbone):
    """It reads rows of tokens, which end in `IGNORED`. Without `trims`, no step depends on their values."""

    def __init__(self, checkpoint: Checkpoint, trims: bool) -> None:
        super().__init__(checkpoint)
        self._trims = trims
        if not trims:
            self.model.set_attn_implementation("eager")
        self._biased = not trims and self._takes_a_bias()

    def features(self, inputs: Tensor) -> Tensor:
        if self._trims:
            inputs = inputs[:, : max(1, int((inputs != IGNORED).sum(1).max()))]
        real = inputs != IGNORED
        tokens = inputs.where(real, self.model.config.pad_token_id or 0).long()
        mask = _as_bias(real).to(self.model.dtype) if self._biased else real.long()
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.float()
        return torch.cat([states[:, 0], (states * real[..., None]).sum(1) / real.sum(1, keepdim=True)], 1)

    @torch.no_grad()
    def _takes_a_bias(self) -> bool:
        """A model branches on a plain mask, which keeps DP-SGD from taking many rows at once."""
        tokens, real = torch.arange(4, 8)[None], torch.arange(4)[None] < 3
        plain = self.model(input_ids=tokens, attention_mask=real.long()).last_hidden_state
        with suppress(RuntimeError, ValueError):
            biased = self.model(input_ids=tokens, attention_mask=_as_bias(real)).last_hidden_state
            return torch.allclose(plain[real], biased[real], atol=1e-4)
        return False

    def batches(self, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        widths = ((inputs != IGNORED).sum(1) / TOKEN_STEP).ceil().long() * TOKEN_STEP
        for width in widths.unique().tolist():
            for places in _filled((widths == width).nonzero()[:, 0], TOKENS_AT_ONCE // width):
                yield places, functional.pad(inputs[places], (0, width - inputs.shape[1]), value=IGNORED)


def _as_bias(real: Tensor) -> Tensor:
    """A mask as it is added to the attention's scores."""
    return torch.where(real, 0.0, -1e4)[:, None, None]


def _filled(places: Tensor, size: int) -> tuple[Tensor, ...]:
    """Batches of one size, of which the last is filled with repeats."""
    size = max(1, size)
    return torch.cat([places, places[-1:].expand(-len(places) % size)]).split(size)


def tokenized(checkpoint: Checkpoint, splits: list[Rows]) -> list[Rows]:
    """Documents as tokens, cut to what the model reads, and padded to one width."""
    if not checkpoint.has_tokenizer:
        raise InputError(f"{checkpoint} has no tokenizer, so it cannot read documents")
    tokenizer = checkpoint.tokenizer()
    longest = most_tokens(tokenizer, checkpoint.config())
    texts = [text for rows in splits for text in texts_of(rows)]
    tokens = []
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        encoded = tokenizer(texts[first : first + TEXTS_AT_ONCE], truncation=True, max_length=longest)
        tokens += [torch.tensor(each, dtype=torch.int32) for each in encoded["input_ids"]]
    padded = nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=IGNORED)
    return list(map(Rows, padded.split(list(map(len, splits))), (rows.labels for rows in splits)))
