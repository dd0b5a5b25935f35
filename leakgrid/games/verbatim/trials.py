"""The stretches of text that a model is to write, and whether it does."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.reading import scored_tokens
from leakgrid.core.readings import Readings
from leakgrid.core.text_model import TextModel
from leakgrid.core.texts import WORDS, Part, Passage, Span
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
    passages: Sequence[Passage],
    members: Tensor,
    tokens: Readings | None,
    attack: VerbatimAttack,
    patterns: Sequence[str],
) -> Iterator[Trial]:
    """In the answers and in the prompts. `tokens` says where the tokens end."""

    def tried(text: int, part: Part) -> Iterator[Trial]:
        passage = passages[text].on(part)
        if tokens is None:
            ends = np.array([word.end() for word in re.finditer(WORDS, passage.text)])
        else:
            ends = tokens.ends[(first := int(tokens.firsts[text])) : first + int(tokens.counts[text])].numpy()
        edges = np.flatnonzero(np.diff(scored_tokens(passage, ends), prepend=False, append=False))
        runs = [range(*edge) for edge in edges.reshape(-1, 2).tolist()]
        for run in attack.stretches(runs, part == "answers" and runs[0].start > 1) if runs else ():
            yield Trial(
                text, "", run, int(ends[run.start - 1]), (int(ends[run.start - 1]), int(ends[run[-1]]))
            )
        for kind, (start, end) in personal_data(passage, patterns):
            run = range(np.searchsorted(ends, start, "right"), np.searchsorted(ends, end) + 1)
            if run.start:  # What opens a text has no prompt to come out after.
                yield Trial(text, kind, run, int(ends[run.start - 1]), (start, end))

    def words(trial: Trial) -> str:
        return passages[trial.text].text[slice(*trial.span)]

    for text in range(len(passages)):
        yield from tried(text, "answers")
    # A chat without answers has been tried whole.
    asking = (text for text, p in enumerate(passages) if p.prompts and p.spans[0] != (0, len(p.text)))
    asked, outside = [trial for text in asking for trial in tried(text, "prompts")], (~members).tolist()
    # What another text asks too, and a non-member at that, is a stock question and nobody's own.
    stock = Counter(words(trial) for trial in asked if outside[trial.text] and not trial.kind)
    yield from (trial for trial in asked if trial.kind or stock[words(trial)] <= outside[trial.text])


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
        passage = passages[trial.text]
        wanted.append(passage.text[trial.prompt_end : trial.span[1]])
        most = len(trial.tokens) + 4 if exact else len(wanted[-1].encode())
        prompts.append((passage.until(trial.prompt_end), most))
    pairs = zip(model.complete(prompts), wanted, strict=True)
    return torch.tensor(
        [written.lstrip().startswith(right.strip()) for written, right in pairs], dtype=torch.bool
    )
