"""The parts of chats and prompts that are scored apart, so that a quiet one cannot hide a leaky one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from leakgrid.core.reading import blank, scored_tokens
from leakgrid.core.readings import Readings
from leakgrid.core.texts import WORDS, Part, Passage, Span

SHINGLE, SAMPLE = 8, 1000
COMMON, FEWEST = 0.05, 10
"""The share and the number of texts from which on words are boilerplate."""


def parts_of(passages: Sequence[Passage], whole_first: bool) -> list[Part]:
    """The usual part comes first. One that is the same in every text can tell nothing."""
    if not any(passage.templated or passage.prompts for passage in passages):
        return ["answers"]
    apart: list[Part] = ["answers", "prompts"]
    apart = [part for part in apart if len({passage.on(part).scored for passage in passages}) > 1]
    return [*apart, "whole texts"] if "answers" in apart and not whole_first else ["whole texts", *apart]


def scored_on(part: Part, passages: Sequence[Passage], read: Readings) -> dict[str, torch.Tensor]:
    """The fields of the readings that depend on the part. A text that lacks it is scored whole."""
    ends = np.split(read.ends.numpy(), read.firsts[1:].tolist())
    chosen = [
        passage.on(part if scored_tokens(passage.on(part), own).any() else "whole texts")
        for passage, own in zip(passages, ends, strict=True)
    ]
    marked = blank(chosen, ends)
    return {"scored": marked.scored, "zipped": marked.zipped}


def without_boilerplate(passages: list[Passage]) -> list[Passage]:
    """Any tuned model knows the system prompt, which would drown the rest and count as extracted.

    It is found without regard to membership, so it cannot favour a side.
    """
    sample = passages[:: max(1, len(passages) // SAMPLE)]
    counts = Counter(
        words for p in sample for words in {words for span in p.prompts for words, _ in _shingles(p, span)}
    )
    common = {words for words, count in counts.items() if count >= max(FEWEST, COMMON * len(sample))}
    return [replace(p, prompts=list(_apart_from(common, p))) for p in passages] if common else passages


def _apart_from(common: set[str], passage: Passage) -> Iterator[Span]:
    for span in passage.prompts:
        shared, start = [found for words, found in _shingles(passage, span) if words in common], span[0]
        for first, last in (*shared, (span[1], span[1])):
            if passage.text[start:first].strip():
                yield start, first
            start = last


def _shingles(passage: Passage, span: Span) -> Iterator[tuple[str, Span]]:
    edges = [span[0], *(word.end() for word in re.compile(WORDS).finditer(passage.text, *span))]
    for start, end in zip(edges, edges[SHINGLE:] or edges[-1:], strict=False):
        yield passage.text[start:end].strip(), (start, end)
