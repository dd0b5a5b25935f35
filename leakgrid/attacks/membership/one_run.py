"""Guess which canaries were trained on (Steinke, Nasr and Jagielski, 2023)."""

from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.attacks.membership.signals import FLOOR
from leakgrid.attacks.membership.text import by_text
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.games.one_run.attack import CanaryAttack
from leakgrid.language.model import TextAccess
from leakgrid.language.scores import TokenScores

COPIES, FLIPPED = 15, 0.1


class OneRun(CanaryAttack):
    """A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023)."""

    name = "one-run"
    reads = ("images", "table", "text")
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities",)
    clears: ClassVar[tuple[str, ...]] = ("epsilon_lower",)

    def budget(self, candidates: int, population: int) -> int:
        return candidates * (1 + COPIES)

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        if challenge.texts:
            return _unexplained(by_text(oracle, challenge, _totals))
        inputs, labels = challenge.candidates.inputs, challenge.candidates.labels
        answers = [oracle(inputs)]
        if inputs.ndim > 2 and (answers[0] == 0).any():
            # Rounded scores and labels tie. A memorised canary keeps its label when some pixels are flipped.
            for _ in range(COPIES):
                answers.append(oracle(inputs.where(torch.rand_like(inputs) > FLIPPED, -inputs)))
        logits = (torch.stack(answers).double() + FLOOR).log().mean(0)
        logits -= logits.mean(1, keepdim=True)
        # A model favours some classes on any noise. Only what it adds for a canary's own label tells.
        return (logits - logits.mean(0)).gather(1, labels[:, None])[:, 0]


def _totals(scores: TokenScores) -> Tensor:
    base = [] if scores.base is None else [scores.sum(scores.base)]
    return torch.stack([scores.sum(scores.log_probs), *base, scores.counts.double()], 1)


def _unexplained(totals: Tensor) -> Tensor:
    """Each phrase's log-probability, less what its length and the base model's lead one to expect."""
    centred = totals - totals.mean(0)
    own, others = centred[:, 0], centred[:, 1:]
    return (own - others @ (torch.linalg.pinv(others) @ own)).round(decimals=6)
