"""Learn from texts of known membership how to weigh the other attacks' scores."""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.attacks.text.alone import MinK, MinKPlusPlus, Zlib
from leakgrid.attacks.text.attack import TextAttack, by_text
from leakgrid.attacks.text.with_base import ErrorZone, shares_of_windows
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.language.scores import TokenScores
from leakgrid.training.ridge import left_out_fit
from leakgrid.utils.meter import Meter

STEPS = (-1.0, -0.5, -0.2, 0.0, 0.2, 0.5, 1.0, 2.0)
"""Of a token's gain over the base model, in nats."""
BANDS = (-1.0, -3.0, -6.0)
"""Of the base model's log-probability: training moves a hard token otherwise than an easy one."""
RANGES = ((-2, 0), (0, 0.5), (0, 2))
MOST_ROWS = 20_000


class Combined(TextAttack):
    """Every score that the access allows, weighed by a regression that never saw the text that it grades."""

    name: ClassVar[str] = "combined"
    folds: ClassVar[int] = 5

    @property
    def knowledge(self) -> str:
        return "other texts' membership"

    def score(self, oracle: Meter, challenge: MembershipChallenge) -> Tensor:
        assert challenge.known is not None
        features, known = _normal_scores(by_text(oracle, challenge, self.measure)), challenge.known
        learning = torch.cat([(known == side).nonzero()[: MOST_ROWS // 2, 0] for side in (1, -1)])
        return left_out_fit(features[learning], known[learning, None].double(), features)[1][:, 0]

    def measure(self, scores: TokenScores) -> Tensor:
        """Several scores for each text."""
        mean, log_probs, base = scores.mean, scores.log_probs, scores.base
        found = [mean(log_probs), Zlib().measure(scores), MinK().measure(scores), scores.counts.double()]
        if scores.standardised is not None:
            found += [MinKPlusPlus().measure(scores), mean(scores.standardised)]
        if scores.top is not None:
            found += [mean(scores.top)]
        if base is not None:
            gains = scores.gains
            found += [mean(gains), mean(gains.clamp(max=0)), mean(gains.square())]
            found += [shares_of_windows(scores).mean(1), mean(base), *(mean(gains > step) for step in STEPS)]
            for hard in (base < band for band in BANDS):
                count = scores.sum(hard).clamp(min=1)
                found += [scores.sum(gains.clamp(*ends) * hard) / count for ends in RANGES]
            found += [ErrorZone().measure(scores)] if scores.top is not None else []
        return torch.stack(found, 1)


def _normal_scores(features: Tensor) -> Tensor:
    """By rank, so that a few odd texts cannot steer the fit."""
    columns = features.T.contiguous()
    ordered = columns.sort().values
    ranks = sum(torch.searchsorted(ordered, columns, right=right).double() for right in (False, True))
    return torch.special.ndtri((ranks + 1) / (2 * len(features) + 2)).T
