"""Bertran et al., "Scalable Membership Inference Attacks via Quantile Regression" (2023).

It trains no copy of the model. On known non-members it learns what the model says about a row that it never
saw, and how far it strays from that. Each row's expectation comes from a fit to other rows, and the game
grades only rows whose membership the attack was not told, so the quantiles hold on them.
"""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.attacks.membership.signals import SignalReader
from leakgrid.core.data import task_of
from leakgrid.core.margins import margins
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.training.ridge import expanded, left_out_fit

MOST_ROWS, ROWS_PER_BIN, MOST_BINS = 6000, 100, 20


class Quantile(MembershipAttack):
    """Is the model surer of a row than of non-members that are like it? Needs no reference model."""

    name = "quantile"
    folds = 3
    any_task = True
    reads_features = True
    knowledge: ClassVar[str] = "other non-members"
    makes_up_rows: ClassVar[bool] = False

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        """The quantile of each row among non-members: about 1% of those score above 0.99."""
        assert challenge.known is not None
        assert challenge.features is not None
        reader = SignalReader(challenge.candidates, oracle, False)
        labels = reader.labels.cpu()
        learning = (challenge.known == -1).nonzero()[:MOST_ROWS, 0]
        rows = torch.cat([learning, (challenge.known == 0).nonzero()[:, 0]])
        answers, features = reader.answers.double().cpu(), expanded(challenge.features[rows])
        # The whole answer is learnt, and not the margin alone, since every row then teaches every class.
        fitted = left_out_fit(features[: len(learning)], answers[learning], features[len(learning) :])
        guessed = answers.index_copy(0, rows, torch.cat(fitted))
        if task_of(labels) != "regression":
            guessed = guessed.clamp(1e-3, 1 - 1e-3)
        seen, expected = (margins(each, labels, reader.floor)[rows] for each in (answers, guessed))
        quantiles = _quantiles(seen, expected, len(learning))
        return quantiles.new_zeros(len(labels)).index_copy(0, rows, quantiles)


def _quantiles(seen: Tensor, expected: Tensor, known: int) -> Tensor:
    """Among those of the first `known` rows of which about as much was expected."""
    bins = max(1, min(known // ROWS_PER_BIN, MOST_BINS))
    edges = expected[:known].quantile(torch.arange(1, bins, dtype=torch.float64) / bins)
    places, excess = torch.bucketize(expected, edges), seen - expected
    quantiles = torch.empty_like(seen)
    for place in places.unique():
        rows = places == place
        peers = excess[:known][rows[:known]] if rows[:known].any() else excess[:known]
        below, level = (torch.searchsorted(peers.sort().values, excess[rows], right=r) for r in (False, True))
        # Within a step of the ranks, the excess itself decides.
        within = (excess[rows] - peers.max()).asinh().sigmoid()
        quantiles[rows] = ((below + level) / 2 + within) / (len(peers) + 1)
    return quantiles
