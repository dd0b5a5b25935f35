"""The stretches of text that a model is to write, and whether it does."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgrid.games.verbatim.attack import VerbatimAttack
from leakgrid.games.verbatim.personal import personal_data
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.scores import TokenScores, scored_tokens
from leakgrid.language.texts import WORDS, Part, RenderedText, Span


class Trial(NamedTuple):
    text: int
    kind: str
    """Of personal data; empty for a stretch of the text."""
    tokens: range
    prompt_end: int
    span: Span


def trials_of(
    texts: Sequence[RenderedText],
    members: Tensor,
    tokens: TokenScores | None,
    attack: VerbatimAttack,
    patterns: Sequence[str],
) -> Iterator[Trial]:
    """In the answers and in the prompts. `tokens` says where the tokens end."""

    def tried(text: int, part: Part) -> Iterator[Trial]:
        rendered = texts[text].on(part)
        if tokens is None:
            ends = np.array([word.end() for word in re.finditer(WORDS, rendered.text)])
        else:
            ends = tokens.ends[(first := int(tokens.firsts[text])) : first + int(tokens.counts[text])].numpy()
        edges = np.flatnonzero(np.diff(scored_tokens(rendered, ends), prepend=False, append=False))
        runs = [range(*edge) for edge in edges.reshape(-1, 2).tolist()]
        for run in attack.stretches(runs, part == "answers" and runs[0].start > 1) if runs else ():
            start = int(ends[run.start - 1])
            yield Trial(text, "", run, start, (start, int(ends[run[-1]])))
        for kind, (start, end) in personal_data(rendered, patterns):
            run = range(np.searchsorted(ends, start, "right"), np.searchsorted(ends, end) + 1)
            if run.start:  # What opens a text has no prompt to come out after.
                yield Trial(text, kind, run, int(ends[run.start - 1]), (start, end))

    def words(trial: Trial) -> str:
        return texts[trial.text].text[slice(*trial.span)]

    for text in range(len(texts)):
        yield from tried(text, "answers")
    # A chat without answers has been tried whole.
    asking = (text for text, p in enumerate(texts) if p.prompts and p.spans[0] != (0, len(p.text)))
    asked, outside = [trial for text in asking for trial in tried(text, "prompts")], (~members).tolist()
    # What another text asks too, and a non-member at that, is a stock question and nobody's own.
    stock = Counter(words(trial) for trial in asked if outside[trial.text] and not trial.kind)
    yield from (trial for trial in asked if trial.kind or stock[words(trial)] <= outside[trial.text])


def from_scores(trials: Sequence[Trial], scores: TokenScores) -> dict[str, Tensor]:
    """Greedy writing gives a stretch if each of its tokens is the first choice, so the stored pass tells."""
    firsts = scores.firsts[[trial.text for trial in trials]]
    starts, stops = torch.tensor([(trial.tokens.start, trial.tokens.stop) for trial in trials]).T + firsts

    def over_trials(values: Tensor) -> Tensor:
        totals = torch.nn.functional.pad(values.double().cumsum(0), (1, 0))
        return totals[stops.clamp(max=len(values))] - totals[starts]

    found = {"log_probs": over_trials(scores.log_probs).clamp(max=0)}
    return found if scores.top is None else found | {"written": over_trials(~scores.top) == 0}


def by_generation(
    trials: Sequence[Trial], texts: Sequence[RenderedText], oracle: LanguageOracle, exact: bool
) -> Tensor:
    """`exact`: the trials count the model's own tokens, and not words."""
    prompts, wanted = [], []
    for trial in trials:
        rendered = texts[trial.text]
        wanted.append(rendered.text[trial.prompt_end : trial.span[1]])
        most = len(trial.tokens) + 4 if exact else len(wanted[-1].encode())
        prompts.append((rendered.until(trial.prompt_end), most))
    pairs = zip(oracle.generate(prompts), wanted, strict=True)
    matches = [written.lstrip().startswith(right.strip()) for written, right in pairs]
    return torch.tensor(matches, dtype=torch.bool)
