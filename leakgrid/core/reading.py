"""One pass of a network over texts: in windows, batched by length, keeping three numbers a token."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from leakgrid.core.readings import Readings
from leakgrid.core.texts import Passage

LOGITS_AT_ONCE = {"cpu": 2**25, "cuda": 2**28}
SUMMARISED_AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
"""On a CPU, few enough to stay in its cache."""
LEAST_LOG_PROBABILITY, LEAST_VARIANCE = -1e4, 1e-8


class Tokenised(NamedTuple):
    tokens: np.ndarray
    ends: np.ndarray


class Window(NamedTuple):
    start: int
    new: int
    """The first token that no earlier window has scored."""
    stop: int


def windows(count: int, size: int) -> Iterator[Window]:
    """Every token but the first is scored once, after at least half a window where there is that much.

    >>> [tuple(window) for window in windows(7, 4)]
    [(0, 1, 4), (2, 4, 6), (3, 6, 7)]
    """
    new, stop = 1, min(count, size)
    while new < count:
        yield Window(max(0, stop - size), new, stop)
        new, stop = stop, min(count, stop + size // 2)


def blank(passages: Sequence[Passage], ends: Sequence[np.ndarray]) -> Readings:
    """Readings that wait for the model's figures."""
    count = sum(map(len, ends))
    return Readings(
        counts=torch.tensor(list(map(len, ends))),
        zipped=torch.tensor([len(zlib.compress(passage.scored.encode())) for passage in passages]),
        ends=torch.from_numpy(np.concatenate(ends).astype(np.int32)),
        scored=torch.from_numpy(np.concatenate(list(map(scored_tokens, passages, ends)))),
        log_probs=torch.zeros(count),
        top=torch.zeros(count, dtype=torch.bool),
        standardised=torch.zeros(count),
    )


def scored_tokens(passage: Passage, ends: np.ndarray) -> np.ndarray:
    # Several tokens may spell one character, and then end at the same place.
    starts = np.minimum(np.append(0, ends[:-1]), ends - 1)
    scored = np.zeros(len(ends), bool)
    for start, end in passage.spans:
        scored |= (ends > start) & (starts < end)
    scored[:1] = False
    return scored


@torch.no_grad()
def read(
    network: Callable[[Tensor], Tensor],
    passages: Sequence[Passage],
    tokenised: Sequence[Tokenised],
    window: int,
    vocabulary: int,
    device: torch.device,
) -> Readings:
    readings = blank(passages, [each.ends for each in tokenised])
    tokens = torch.from_numpy(np.concatenate([each.tokens for each in tokenised])).long()
    waiting = [
        Window(first + start, first + new, first + stop)
        for first, count in zip(readings.firsts.tolist(), readings.counts.tolist(), strict=True)
        for start, new, stop in windows(count, window)
    ]
    waiting.sort(key=lambda each: each.stop - each.start)
    while waiting:
        rows = max(1, LOGITS_AT_ONCE[device.type] // vocabulary // (waiting[-1].stop - waiting[-1].start))
        waiting, batch = waiting[:-rows], waiting[-rows:]
        # A causal model never sees the padding on the right.
        inputs = pad_sequence([tokens[start : stop - 1] for start, _, stop in batch], batch_first=True)
        for logits, (start, new, stop) in zip(network(inputs.to(device)), batch, strict=True):
            found = _summary(logits[new - 1 - start : stop - 1 - start], tokens[new:stop].to(device))
            for kept, figures in zip(
                (readings.log_probs, readings.top, readings.standardised), found, strict=True
            ):
                assert kept is not None
                kept[new:stop] = figures
    if not readings.log_probs.isfinite().all():
        raise FloatingPointError("the model answered with NaN or infinity")
    return readings


def _summary(logits: Tensor, tokens: Tensor) -> list[Tensor]:
    size, parts = max(1, SUMMARISED_AT_ONCE[logits.device.type] // logits.shape[1]), []
    for part, wanted in zip(logits.split(size), tokens.split(size), strict=True):
        log_probs = part.float().log_softmax(-1).clamp_(min=LEAST_LOG_PROBABILITY)
        own = log_probs.gather(1, wanted[:, None])[:, 0]
        weighted = log_probs.exp().mul_(log_probs)
        mean = weighted.sum(1)
        variance = weighted.mul_(log_probs).sum(1) - mean.square()
        parts.append(
            (own, own >= log_probs.amax(1), (own - mean) / variance.clamp(min=LEAST_VARIANCE).sqrt())
        )
    return [torch.cat(column) for column in zip(*parts, strict=True)]
