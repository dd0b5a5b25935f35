"""The positive control: show that an attack with reference models could have found a leak in a given model.

If the user's recipe is the model's, the model is just one more reference. So its answers must differ from
the references' no more than theirs differ from each other, and the attack must find no less in it than in
references that take its place. Neither test trains anything.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import torch
from scipy import special
from torch import Tensor

from leakgrid.core.data import Rows
from leakgrid.core.model import Model, in_batches
from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.games.membership.metrics import AUC, METRICS, figures_of
from leakgrid.games.membership.play import play
from leakgrid.stats.roc import Roc

FEWEST_REFERENCES = 4
"""With fewer, none can be spared, and their spread is unknown."""
ATTACKED = 4
MOST_NEVER_OUT = 0.1
"""The share of rows that may be in every reference."""
FALSE_ALARMS = 0.002
"""For each of the eight comparisons, if the references' figures are normal."""
MOST_DEVIATIONS = 6.0
"""Few references give a poor estimate of their spread, which must not excuse any difference."""
LEAST_SPREAD = np.array([1e-3, 1e-3, 0.02, 0.02])
"""For the figures of `_departures`. References that happen to agree do not show that there is no noise."""
ADVICE = (
    "give every row that it was trained on as --members, and a --train that repeats its whole recipe; "
    "if the members are only a sample, say so with --trained-on"
)


@dataclass(frozen=True)
class Control:
    figures: dict[str, float]
    """By metric, the mean over the references that were attacked. Empty if there are too few."""
    doubt: str | None


def positive_control(
    attack: MembershipAttack,
    model: Model,
    rows: Rows,
    members: Tensor,
    references: Sequence[Model],
    included: Tensor,
) -> Control:
    own = np.stack([_own_scores(each, rows) for each in (model, *references)])
    doubt = _unlike(own, torch.cat([members[None], included]).numpy())
    if len(references) < FEWEST_REFERENCES or included.all(0).double().mean() > MOST_NEVER_OUT:
        return Control({}, doubt)
    attack, found = attack.unaltered(), []
    for spared in range(ATTACKED):
        others = [place for place in range(len(references)) if place != spared]
        guesses = play(
            attack,
            references[spared],
            rows,
            included[spared],
            None,
            [references[p] for p in others],
            included[others],
        )
        found.append(figures_of(Roc(guesses.scores, included[spared])))
    figures = {metric.column: fmean(each[metric].value for each in found) for metric in METRICS}
    seen = Roc(play(attack, model, rows, members, None, references, included).scores, members).auc()
    noise = max((seen.high - seen.low) / 4, stdev(each[AUC].value for each in found))
    if not doubt and figures[AUC.column] - seen.value > 3.5 * noise:
        doubt = (
            f"the recipe leaks more than the model seems to (AUC {figures[AUC.column]:.2f} against "
            f"{seen.value:.2f}); check that the members are the rows that trained it, and no others"
        )
    return Control(figures, doubt)


def _own_scores(model: Model, rows: Rows) -> np.ndarray:
    scores = in_batches(model, rows.inputs).double().cpu()
    return scores.gather(1, rows.labels.cpu()[:, None])[:, 0].numpy()


def _unlike(own: np.ndarray, inside: np.ndarray) -> str | None:
    """Both are shaped (models, rows), with the given model first."""
    references = len(own) - 1
    limit = min(special.stdtrit(references - 1, 1 - FALSE_ALARMS / 2), MOST_DEVIATIONS) * np.sqrt(
        1 + 1 / references
    )
    least = LEAST_SPREAD * (1 if references >= FEWEST_REFERENCES else 20)
    for side, name in ((inside, "members"), (~inside, "non-members")):
        model, *others = _departures(own, side)
        spread = np.maximum(np.std(others, axis=0, ddof=1), least)
        if not (np.abs(model - np.mean(others, axis=0)) <= limit * spread).all():
            return (
                f"the model and its reference models were not trained alike: its answers on {name} "
                f"are unlike theirs (the true class gets {own[0][side[0]].mean():.3f} on average, "
                f"against {own[1:][side[1:]].mean():.3f}); {ADVICE}"
            )
    return None


def _departures(own: np.ndarray, side: np.ndarray) -> np.ndarray:
    """For each model: the mean and the logarithm of the size of its differences from the other references.

    Rows are compared one by one, on that side of each model's training, as probabilities and as log-odds.
    """
    signals = np.stack([own, np.arcsinh(special.logit(own.clip(1e-7, 1 - 1e-7))) / 4], axis=2)
    sums, counts = (signals[1:] * side[1:, :, None]).sum(0), side[1:].sum(0)
    found = []
    for place, (signal, rows) in enumerate(zip(signals, side, strict=True)):
        itself = int(place > 0)
        shared = rows & (counts > itself)
        if (
            shared.sum() < 30
        ):  # The references share too few rows on this side, so all of them stand in for each.
            usual = signals[1:][side[1:]]
            found.append([*(signal[rows].mean(0) - usual.mean(0)), 0, 0])
            continue
        others = counts[shared, None] - itself
        difference = signal[shared] - (sums[shared] - itself * signal[shared]) / others
        size = (np.abs(difference) / np.sqrt(1 + 1 / others)).mean(0)
        found.append([*difference.mean(0), *np.log(size + 1e-3)])
    return np.array(found)
