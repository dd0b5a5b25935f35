"""Learn from known members what gives them away, anywhere in the answer (after Nasr et al., 2018).

The other attacks read the true class's score alone. This one also reads the other scores, their order and
their sum. Its classifier is a ridge regression on each feature's rank, and on steps at its quantiles.
"""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.core.data import CLASSIFIED
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.training.ridge import ridge_weights
from leakgrid.utils.error_scale import fit_error_scale, on_error_scale

MOST_CLASSES, MOST_RIVALS, MOST_ROWS = 32, 4, 20_000
STEPS = torch.tensor([0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98], dtype=torch.float64)
RIDGE = 100.0


class WholeAnswer(MembershipAttack):
    """Needs no reference model: it is told some rows' membership, and graded on the others."""

    name = "whole-answer"
    reads = CLASSIFIED
    folds = 3
    any_task = True
    knowledge: ClassVar[str] = "other rows' membership"
    makes_up_rows: ClassVar[bool] = False

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        assert challenge.known is not None
        known, rows = challenge.known, challenge.candidates
        answers, labels = oracle.whole_answer(rows.inputs).cpu(), rows.labels.cpu()
        if labels.is_floating_point():
            scale = fit_error_scale(answers, labels)
            answers, labels = on_error_scale(answers, scale), on_error_scale(labels, scale)
        describe = _features if labels.ndim == 1 else _errors
        # As many of each side as there are, up to the limit, however lopsided they are.
        learning = torch.cat([(known == side).nonzero()[: MOST_ROWS // 2, 0] for side in (1, -1)])
        features = describe(answers[learning], labels[learning])
        ordered = features.T.sort().values.contiguous()
        design, wanted = _design(features, ordered), known[learning].double()
        centre = design.mean(0)
        weights = ridge_weights(design.sub_(centre), wanted, RIDGE)
        scores = torch.zeros(len(rows), dtype=torch.float64)
        for part in (known == 0).nonzero()[:, 0].split(8192):
            scores[part] = (_design(describe(answers[part], labels[part]), ordered) - centre) @ weights
        return scores


def _features(answers: Tensor, labels: Tensor) -> Tensor:
    answers = answers.double()
    own = answers.gather(1, labels[:, None])
    count = min(MOST_RIVALS, answers.shape[1] - 1)
    rivals = answers.scatter(1, labels[:, None], -torch.inf).topk(count).values
    rival_gaps = rivals.diff(dim=1) / (rivals[:, :-1].abs() + 1e-30)
    total, zeros = answers.sum(1).round(decimals=4), (answers == 0).sum(1)
    overall = torch.stack([total, answers.std(1), answers.amin(1), answers.amax(1), zeros], 1)
    return torch.cat([own, own - rivals[:, :1], rivals, rival_gaps, overall, answers[:, :MOST_CLASSES]], 1)


def _errors(answers: Tensor, labels: Tensor) -> Tensor:
    """For one number for each target."""
    errors = answers.double() - labels.double()
    overall = torch.stack([errors.square().sum(1), errors.abs().amax(1), errors.abs().amin(1)], 1)
    return torch.cat([overall, *(each[:, :MOST_CLASSES] for each in (errors.abs(), errors, answers))], 1)


def _design(features: Tensor, ordered: Tensor) -> Tensor:
    ranks = torch.searchsorted(ordered, features.T.contiguous()).T.double() / ordered.shape[1]
    return torch.cat([4 * ranks, (ranks[..., None] > STEPS).flatten(1)], 1)
