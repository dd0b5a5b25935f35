"""Check an attack on a given model with the attack's own reference models, which trains nothing.

`models` are the given model and then its references, and `inside` says which rows each was trained on.
"""

from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np
import pandas as pd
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
FEWEST_TO_HALVE, MOST_ROWS_RANKED = 8, 10_000


def positive_control(
    attack: MembershipAttack, models: Sequence[Model], inside: Tensor, rows: Rows, persons: np.ndarray | None
) -> tuple[dict[Metric, Interval], Notice | None]:
    """Show that the attack could have found a leak: its mean figures on references, if there are enough."""
    if len(rows) > MOST_ROWS and persons is None:  # People are too few to spare any.
        some = torch.randperm(len(rows))[:MOST_ROWS]
        rows, inside = rows[some], inside[:, some]
    references = range(1, len(models))
    warning = unlike(np.stack([_own_scores(model, rows) for model in models]), inside.numpy())
    if warning and len(references) < 2 * ATTACKED:
        wording = warning.wording + "; if all that holds, so few references can mislead, so train more"
        warning = Notice(warning.kind, wording, **warning.fields)
    if len(references) < ATTACKED or inside[1:].all(0).double().mean() > MOST_NEVER_OUT:
        return {}, warning

    def attacked(target: int, spared: int) -> dict[Metric, Interval]:
        # A reference that trained on exactly the other rows errs the other way, and would give them away.
        agreement = (inside == inside[spared]).double().mean(1)
        others = [place for place in references if place != spared and agreement[place] > 0.01]
        helpers = [models[place] for place in others]
        guesses = play(attack, models[target], rows, inside[target], None, helpers, inside[others])
        return figures_of(guesses.scores.numpy(), inside[target].numpy(), persons)

    found = [attacked(place, place) for place in references[:ATTACKED]]
    figures = {metric: _mean([each[metric] for each in found]) for metric in found[0]}
    seen, usual = attacked(0, 1)[AUC], figures[AUC].value
    noise = max((seen.high - seen.low) / 4, stdev(each[AUC].value for each in found))
    if usual - seen.value > 3 * noise:
        wording = "the recipe leaks more (AUC {usual:.2f}) than the model seems to; {advice}"
        warning = warning or Notice("leakier recipe", wording, usual=usual, advice=ADVICE)
    return figures, warning


def repeats(attack: MembershipAttack, models: Sequence[Model], inside: Tensor, rows: Rows) -> float | None:
    """The rank correlation of the members' scores from either half of the references, as from two seeds."""
    if (count := len(models) - 1) < FEWEST_TO_HALVE:
        return None
    some, middle = torch.randperm(len(rows))[:MOST_ROWS_RANKED], 1 + count // 4 * 2
    halves = slice(1, middle), slice(middle, None)
    if any(inside[half].all(0).double().mean() > 0.5 for half in halves):
        return None
    rows, members, inside = rows[some], inside[0, some], inside[:, some]
    scores = [play(attack, models[0], rows, members, None, models[h], inside[h]).scores for h in halves]
    found = pd.DataFrame(torch.stack(scores, 1)[members].numpy()).corr("spearman").iloc[0, 1]
    return None if np.isnan(found) else float(found)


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
