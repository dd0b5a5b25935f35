"""The parts of chats and prompts that are scored apart, so that a quiet one cannot hide a leaky one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from leakgrid.language.scores import TokenScores, scored_tokens
from leakgrid.language.texts import WORDS, Part, RenderedText, Span

SHINGLE, SAMPLE = 8, 1000
COMMON, FEWEST = 0.05, 10
"""The share and the number of texts from which on words are boilerplate."""


def parts_of(texts: Sequence[RenderedText], whole_first: bool) -> list[Part]:
    """The usual part comes first. One that is the same in every text can tell nothing."""
    if not any(text.templated or text.prompts for text in texts):
        return ["answers"]
    apart: list[Part] = ["answers", "prompts"]
    apart = [part for part in apart if len({text.on(part).scored for text in texts}) > 1]
    return [*apart, "whole texts"] if "answers" in apart and not whole_first else ["whole texts", *apart]


def scored_on(part: Part, texts: Sequence[RenderedText], scores: TokenScores) -> dict[str, torch.Tensor]:
    """The fields of the scores that depend on the part. A text that lacks it is scored whole."""
    ends = np.split(scores.ends.numpy(), scores.firsts[1:].tolist())
    chosen = [
        text.on(part if scored_tokens(text.on(part), own).any() else "whole texts")
        for text, own in zip(texts, ends, strict=True)
    ]
    marked = TokenScores.blank(chosen, ends)
    return {"scored": marked.scored, "zipped": marked.zipped}


def without_boilerplate(texts: list[RenderedText]) -> list[RenderedText]:
    """Any tuned model knows the system prompt, which would drown the rest and count as extracted.

    It is found without regard to membership, so it cannot favour a side.
    """
    sample = texts[:: max(1, len(texts) // SAMPLE)]
    counts = Counter[str]()
    for text in sample:
        counts.update({words for span in text.prompts for words, _ in _shingles(text, span)})
    common = {words for words, count in counts.items() if count >= max(FEWEST, COMMON * len(sample))}
    return [replace(text, prompts=list(_apart_from(common, text))) for text in texts] if common else texts


def _apart_from(common: set[str], text: RenderedText) -> Iterator[Span]:
    for span in text.prompts:
        shared, start = [found for words, found in _shingles(text, span) if words in common], span[0]
        for first, last in (*shared, (span[1], span[1])):
            if text.text[start:first].strip():
                yield start, first
            start = last


def _shingles(text: RenderedText, span: Span) -> Iterator[tuple[str, Span]]:
    edges = [span[0], *(word.end() for word in re.compile(WORDS).finditer(text.text, *span))]
    for start, end in zip(edges, edges[SHINGLE:] or edges[-1:], strict=False):
        yield text.text[start:end].strip(), (start, end)
