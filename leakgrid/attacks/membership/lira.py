"""The likelihood-ratio attack (Carlini et al., 2022), made to work from few reference models.

It differs from the paper in these ways:

- Each model's mean on each class is taken off its signals.
- Rows of like difficulty pool their variances, and their means are shrunk together by empirical Bayes.
- References that trained on opposite halves cancel each other's noise.
- Each row is shown a second time with its peculiar detail removed, which a model that memorised it misses.
- RMIA's ratio is added to the score.

A regressor, or a classifier of several labels, is tested on each output, and the evidence is summed.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from leakgrid.attacks.membership.calibrated import CalibratedAttack, mean_where
from leakgrid.attacks.membership.signals import BISECTIONS, SignalReader, class_means
from leakgrid.core.attack import Allowance
from leakgrid.core.data import Rows, task_of
from leakgrid.core.model import Predict
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.training.augmentation import view_count

GROUP_ENDS = (0.01, 0.02, 0.04, 0.06, 0.09, 0.13, 0.18, 0.25, 0.35, 0.5, 0.75)
"""Quantiles of the margin. The hardest rows leak most and vary most, so their groups are the finest."""
SMALLEST_GROUP = 50
COMMON_VARIANCE = 0.2
"""A direction is common if the rows vary along it by more than this share of the mean variance."""
ROWS_FOR_DIRECTIONS = 4096
CLASS_PRIOR_ROWS = FEWEST_REPEATS = 10
FEW_ROWS = 200
"""Fewer, such as canaries, are neither centred nor grouped: both would follow which of them are members."""
OPPOSITE = 0.5
"""References are opposite if their choices of rows correlate more negatively than this."""
MOST_CORRELATION = 0.95
RATIO_WEIGHT, RATIO_TEMPERATURE = 4, 2
LINEAR_MARGIN = 5
"""Margins beyond this are compressed: their tails are heavier than a Gaussian's."""
RESIDUAL_MARGIN = 10
"""What a regressor's usual error counts as."""


class Lira(CalibratedAttack):
    """Is the model's answer more like that of references trained with the row, or without? (LiRA)"""

    name = "lira"

    def allowed(self, allowance: Allowance) -> Self:
        affordable = self.budget(1, 0) <= allowance.spare_queries_per_row
        return self.with_defaults(references=allowance.references or self.references, alter=affordable)

    def budget(self, candidates: int, population: int) -> int:
        views = 1 + view_count(self.augment)
        return candidates * ((1 + views) * (1 + BISECTIONS) if self.alter else views)

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        assert challenge.included is not None
        rows, included = challenge.candidates, challenge.included.cpu()
        reader = SignalReader(rows, oracle, self.alter, challenge.masked, challenge.typical)
        models: list[Predict] = [oracle, *challenge.references]
        labels = rows.labels.cpu()
        if task_of(labels) == "classification":
            found = [reader.of_each(models)]
            if self.augment:
                found.append(reader.over_other_views(models, self.augment))
            if reader.alters and self.mode == "online":
                found.append(reader.of_each(models, without_detail(rows)))
            scores = self._test(torch.cat(found, 2), found[0].shape[2], labels, included)
            if self.mode == "online":
                scores += RATIO_WEIGHT * _probability_ratio(found[0][..., -1:], included)
            return scores
        signals = torch.stack([reader.by_output(model) for model in models])
        if task_of(labels) == "regression":
            signals, labels = _as_margins(signals), torch.zeros_like(labels)
        tests = (self._test(signals[..., [n]], 1, own.long(), included) for n, own in enumerate(labels.T))
        return torch.stack(list(tests)).sum(0)

    def _test(self, signals: Tensor, unaltered: int, labels: Tensor, included: Tensor) -> Tensor:
        """`signals` is shaped (models, rows, signals). The first few are of the rows as they are."""
        online, plain = self.mode == "online", signals[1:, :, :unaltered]
        typical = (plain.mean(0) if online else mean_where(plain, ~included)).sum(1)
        signals = _centred((signals / LINEAR_MARGIN).asinh(), labels)
        target, references = signals[0], signals[1:]

        test = _likelihood_ratio if online else _z_score
        scores = torch.empty(len(labels), dtype=torch.float64)
        for group in _by_difficulty(typical, included.any(0) & ~included.all(0)):
            scores[group] = test(target[group], references[:, group], included[:, group])
        return scores


def _probability_ratio(margins: Tensor, included: Tensor) -> Tensor:
    """The logarithm of RMIA's ratio. It fits nothing, so it steadies the test where references are noisy."""
    softened = (margins / RATIO_TEMPERATURE).sigmoid().clamp(min=1e-30)
    usual = (mean_where(softened[1:], included) + mean_where(softened[1:], ~included)) / 2
    return (softened[0] / usual.clamp(softened[1:].amin(0)))[:, 0].log()


def _as_margins(residuals: Tensor) -> Tensor:
    """Signed so that the references' usual error on a row is negative, and training on the row raises it."""
    usual = residuals[1:].mean(0)
    scale = residuals[1:].abs().mean((0, 1)) + 1e-12
    return residuals.where(usual < 0, -residuals) * RESIDUAL_MARGIN / scale


def without_detail(rows: Rows) -> Tensor:
    """Each row moved against what sets it apart from its class in directions where few rows vary."""
    means, places = class_means(rows)
    flat, residuals = rows.inputs.flatten(1), (rows.inputs - means[places]).flatten(1)
    sample = flat[torch.randperm(len(flat))[:ROWS_FOR_DIRECTIONS]]
    _, spreads, directions = torch.linalg.svd(sample - sample.mean(0), full_matrices=False)
    variances = spreads.square()
    common = variances / (variances + COMMON_VARIANCE * variances.sum() / flat.shape[1] + 1e-12)
    detail = residuals - (residuals @ directions.T * common) @ directions
    step = residuals.norm(dim=1).mean() / detail.norm(dim=1).mean().clamp(min=1e-12)
    return (flat - step * detail).clamp(flat.min(), flat.max()).view_as(rows.inputs)


def _centred(signals: Tensor, labels: Tensor) -> Tensor:
    """Models differ in their confidence, overall and by class, for reasons that concern no single row."""
    if len(labels) < FEW_ROWS:
        return signals
    signals = signals - signals.mean(1, keepdim=True)
    counts = labels.bincount()
    sums = signals.new_zeros(len(signals), len(counts), signals.shape[2]).index_add_(1, labels, signals)
    return signals - (sums / (counts[:, None] + CLASS_PRIOR_ROWS))[:, labels]


def _by_difficulty(typical: Tensor, complete: Tensor) -> list[Tensor]:
    """Groups count only their `complete` rows, which have references on both sides."""
    if len(typical) < FEW_ROWS:
        return [torch.arange(len(typical))]
    order, cuts = typical.argsort(stable=True), [0]
    before = [0, *complete[order].cumsum(0).tolist()]
    for end in (round(share * len(order)) for share in GROUP_ENDS):
        if min(before[end] - before[cuts[-1]], before[-1] - before[end]) >= SMALLEST_GROUP:
            cuts.append(end)
    return [order[start:end] for start, end in pairwise([*cuts, len(order)])]


def _scatter(references: Tensor, chosen: Tensor) -> Tensor | None:
    """How the chosen references vary about each row's own mean, pooled; None if few rows have two of them."""
    freedom = (chosen.sum(0) - 1).clamp(min=0).sum()
    residuals = (references - mean_where(references, chosen))[chosen]
    return residuals.T @ residuals / freedom if freedom >= FEWEST_REPEATS else None


def _shared_noise(
    references: Tensor, included: Tensor, means: list[Tensor], scatters: list[Tensor]
) -> Tensor:
    """For each row, the covariance of the errors of its two means: with the row, and without it.

    Two references that trained on opposite halves err in opposite ways, so much of their noise cancels.
    """
    signs = included.double() * 2 - 1
    first, second = (signs @ signs.T < -OPPOSITE * signs.shape[1]).triu().nonzero().T
    split, first_is_in = included[first] != included[second], included[first, :, None]
    inside = references[first].where(first_is_in, references[second]) - means[0]
    outside = references[second].where(first_is_in, references[first]) - means[1]
    ins, outs = (side.sum(0).clamp(min=1).double() for side in (included, ~included))
    shares = split.sum(0) / (ins * outs)
    freedom = (split.sum(0) * (1 - 1 / ins - 1 / outs + shares)).sum()
    covariance = inside[split].T @ outside[split] / freedom.clamp(min=FEWEST_REPEATS)
    # An estimate from few rows may be more than any correlation allows.
    roots = [torch.linalg.cholesky(scatter) for scatter in scatters]
    strongest = torch.linalg.matrix_norm(roots[0].inverse() @ covariance @ roots[1].inverse().T, 2)
    return shares[:, None, None] * covariance / (strongest / MOST_CORRELATION).clamp(min=1)


def _z_score(target: Tensor, references: Tensor, included: Tensor) -> Tensor:
    excess = (target - mean_where(references, ~included)).sum(1)
    scatter = _scatter(references, ~included)
    return excess / ((excess.var() if scatter is None else scatter.sum()) + 1e-6).sqrt()


def _likelihood_ratio(target: Tensor, references: Tensor, included: Tensor) -> Tensor:
    width, sides = target.shape[1], (included, ~included)
    means = [mean_where(references, side) for side in sides]
    complete = included.any(0) & ~included.all(0)
    between = torch.cov((means[0] - means[1])[complete].T).view(width, width) / 2
    # The ridge is for signals that hardly vary, as a bare label does on easy rows.
    ridge = torch.diag(1e-3 * references.flatten(0, 1).var(0) + 1e-6)
    scatters = [(between if (s := _scatter(references, side)) is None else s) + ridge for side in sides]

    observed = torch.cat(means, 1)
    counts = torch.stack([side.sum(0) for side in sides], 1).repeat_interleave(width, 1)
    # A mean over no reference is all noise, so the prior alone places it.
    noise = torch.block_diag(*scatters) / counts[:, :, None].double().clamp(min=1e-6)
    noise[:, :width, width:] = shared = _shared_noise(references, included, means, scatters)
    noise[:, width:, :width] = shared.mT
    values, vectors = torch.linalg.eigh(torch.cov(observed[complete].T) - noise[complete].mean(0))
    prior = vectors * values.clamp(min=0) @ vectors.T
    gain = torch.linalg.solve(prior + noise, prior.expand_as(noise)).mT
    centres = observed.mean(0) + (gain @ (observed - observed.mean(0))[..., None])[..., 0]
    posterior = prior - gain @ prior

    def log_likelihood(side: slice, scatter: Tensor) -> Tensor:
        spread = scatter + posterior[:, side, side]
        return MultivariateNormal(centres[:, side], spread, validate_args=False).log_prob(target)

    return log_likelihood(slice(width), scatters[0]) - log_likelihood(slice(width, None), scatters[1])
