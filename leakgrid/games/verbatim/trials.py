"""The stretches of text that a model is to write, and whether it does."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.reading import scored_tokens
from leakgrid.core.readings import Readings
from leakgrid.core.text_model import TextModel
from leakgrid.core.texts import WORDS, Passage, Span
from leakgrid.games.verbatim.attack import VerbatimAttack
from leakgrid.games.verbatim.personal import personal_data


class Trial(NamedTuple):
    text: int
    kind: str
    """Of personal data; empty for a stretch of the text."""
    tokens: range
    prompt_end: int
    span: Span


def trials_of(
    passages: Sequence[Passage], tokens: Readings | None, attack: VerbatimAttack, patterns: Sequence[str]
) -> Iterator[Trial]:
    """`tokens` says where the tokens end."""
    for text, passage in enumerate(passages):
        if tokens is None:
            ends = np.array([word.end() for word in re.finditer(WORDS, passage.text)])
            scored = scored_tokens(passage, ends)
        else:
            own = slice(first := int(tokens.firsts[text]), first + int(tokens.counts[text]))
            ends, scored = tokens.ends[own].numpy(), tokens.scored[own].numpy()
        edges = np.flatnonzero(np.diff(scored, prepend=False, append=False)).reshape(-1, 2).tolist()
        for run in attack.stretches([range(*edge) for edge in edges]) if edges else ():
            yield Trial(
                text, "", run, int(ends[run.start - 1]), (int(ends[run.start - 1]), int(ends[run[-1]]))
            )
        for kind, (start, end) in personal_data(passage, patterns):
            run = range(np.searchsorted(ends, start, "right"), np.searchsorted(ends, end) + 1)
            if run.start:  # What opens a text has no prompt to come out after.
                yield Trial(text, kind, run, int(ends[run.start - 1]), (start, end))


def from_readings(trials: Sequence[Trial], read: Readings) -> dict[str, Tensor]:
    """Greedy writing gives a stretch if each of its tokens is the first choice, so the stored pass tells."""
    firsts = read.firsts[[trial.text for trial in trials]]
    starts, stops = torch.tensor([(trial.tokens.start, trial.tokens.stop) for trial in trials]).T + firsts

    def over_trials(values: Tensor) -> Tensor:
        totals = torch.nn.functional.pad(values.double().cumsum(0), (1, 0))
        return totals[stops.clamp(max=len(values))] - totals[starts]

    found = {"log_probs": over_trials(read.log_probs).clamp(max=0)}
    return found if read.top is None else found | {"written": over_trials(~read.top) == 0}


def by_writing(trials: Sequence[Trial], passages: Sequence[Passage], model: TextModel, exact: bool) -> Tensor:
    """`exact`: the trials count the model's own tokens, and not words."""
    prompts, wanted = [], []
    for trial in trials:
        text = passages[trial.text].text
        wanted.append(text[trial.prompt_end : trial.span[1]])
        prompts.append(
            (text[: trial.prompt_end], len(trial.tokens) + 4 if exact else len(wanted[-1].encode()))
        )
    pairs = zip(model.complete(prompts), wanted, strict=True)
    return torch.tensor(
        [written.lstrip().startswith(right.strip()) for written, right in pairs], dtype=torch.bool
    )
