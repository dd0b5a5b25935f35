"""The positive control: show that an attack with reference models could have found a leak in a given model.

References take the model's place, where membership is known. That trains nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor

from leakgrid.core.data import Rows, task_of
from leakgrid.core.margins import margins, true_and_false
from leakgrid.core.metric import Metric
from leakgrid.core.model import Model, in_batches
from leakgrid.core.notice import Notice
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.metrics import AUC, figures_of
from leakgrid.games.membership.resemblance import ADVICE, unlike
from leakgrid.games.membership.scoring import play
from leakgrid.stats.intervals import Interval

ATTACKED = 4
"""References that take the model's place, one at a time. With fewer, there is no control."""
MOST_ROWS = 30_000
MOST_NEVER_OUT = 0.1
"""The share of rows that may be in every reference."""


@dataclass(frozen=True)
class Control:
    figures: dict[Metric, Interval]
    """The mean over the references that were attacked. Empty if there are too few."""
    warning: Notice | None


def positive_control(
    attack: MembershipAttack,
    model: Model,
    rows: Rows,
    members: Tensor,
    references: Sequence[Model],
    included: Tensor,
    persons: Tensor | None,
) -> Control:
    if len(rows) > MOST_ROWS and persons is None:  # People are too few to spare any.
        some = torch.randperm(len(rows))[:MOST_ROWS]
        rows, members, included = rows[some], members[some], included[:, some]
    own = np.stack([_own_scores(each, rows) for each in (model, *references)])
    warning = unlike(own, torch.cat([members[None], included]).numpy())
    if warning and len(references) < 2 * ATTACKED:
        wording = warning.wording + "; if all that holds, so few references can mislead, so train more"
        warning = Notice(warning.kind, wording, **warning.fields)
    if len(references) < ATTACKED or included.all(0).double().mean() > MOST_NEVER_OUT:
        return Control({}, warning)

    def attacked(target: Model, inside: Tensor, spared: int) -> dict[Metric, Interval]:
        # A reference that trained on exactly the other rows errs the other way, and would give them away.
        agreement = (included == included[spared]).double().mean(1)
        others = [place for place in range(len(references)) if place != spared and agreement[place] > 0.01]
        helpers = [references[place] for place in others]
        guesses = play(attack.unaltered(), target, rows, inside, None, helpers, included[others])
        return figures_of(
            guesses.scores.numpy(), inside.numpy(), None if persons is None else persons.numpy()
        )

    found = [attacked(references[place], included[place], place) for place in range(ATTACKED)]
    figures = {metric: _mean([each[metric] for each in found]) for metric in found[0]}
    seen, usual = attacked(model, members, 0)[AUC], figures[AUC].value
    noise = max((seen.high - seen.low) / 4, stdev(each[AUC].value for each in found))
    if usual - seen.value > 3 * noise:
        warning = warning or Notice(
            "leakier recipe",
            "the recipe leaks more (AUC {usual:.2f}) than the model seems to; {advice}",
            usual=usual,
            advice=ADVICE,
        )
    return Control(figures, warning)


def _mean(intervals: Sequence[Interval]) -> Interval:
    value, low, high = map(fmean, zip(*intervals, strict=True))
    narrowing = len(intervals) ** 0.5
    return Interval(value, value - (value - low) / narrowing, value + (high - value) / narrowing)


def _own_scores(model: Model, rows: Rows) -> np.ndarray:
    """How well it fits each row, from 0 to 1."""
    answers, labels = in_batches(model, rows.inputs).double().cpu(), rows.labels.cpu()
    if task_of(labels) == "regression":
        return (margins(answers, labels) / 2).sigmoid().numpy()
    return true_and_false(answers, labels)[0].reshape(len(labels), -1).mean(1).numpy()
