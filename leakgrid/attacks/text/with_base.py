"""Membership attacks that ask what fine-tuning changed, token by token."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.text.attack import TextAttack, by_text
from leakgrid.games.membership.attack import MembershipChallenge
from leakgrid.language.model import TextAccess
from leakgrid.language.scores import TokenScores
from leakgrid.utils.meter import Meter

WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)


class Reference(TextAttack):
    """How much likelier a text is than under the base model (Carlini et al., 2021)."""

    name: ClassVar[str] = "reference"
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities", "a base model")

    def measure(self, scores: TokenScores) -> Tensor:
        return scores.mean(scores.gains)

    def score(self, oracle: Meter, challenge: MembershipChallenge) -> Tensor:
        """Answers of one word may all have gained. Signs then tell nothing, and the gain's size decides."""
        own, gains = by_text(oracle, challenge, self._beside_the_gain).unbind(1)
        return own if own.min() != own.max() else gains

    def _beside_the_gain(self, scores: TokenScores) -> Tensor:
        return torch.stack([self.measure(scores), scores.mean(scores.gains)], 1)


class Windows(Reference):
    """The share of short runs of tokens that got likelier (arXiv 2601.02751)."""

    name: ClassVar[str] = "windows"

    def measure(self, scores: TokenScores) -> Tensor:
        return shares_of_windows(scores).mean(1)


class ErrorZone(Reference):
    """Where the model's first choice is wrong, the share of change that was upward (arXiv 2601.12104)."""

    name: ClassVar[str] = "error-zone"
    text_access: ClassVar[tuple[TextAccess, ...]] = (*Reference.text_access, "first choices")

    def measure(self, scores: TokenScores) -> Tensor:
        assert scores.top is not None
        gains = scores.gains.where(~scores.top, 0)
        upward = (scores.sum(gains.relu()) / scores.sum(gains.abs())).nan_to_num(0.5)
        # A text with no error at all is the best remembered, not the worst.
        return upward.where(scores.sum(~scores.top) > 0, 1.0)


def shares_of_windows(scores: TokenScores) -> Tensor:
    """Shaped (texts, sizes of window). A text that is shorter than the window is one window."""
    totals, starts = functional.pad(scores.gains.cumsum(0), (1, 0)), torch.arange(len(scores.owners))
    last, shares = (scores.firsts + scores.counts)[scores.owners], []
    for size in WINDOWS:
        sizes = scores.counts.clamp(max=size)
        stops = starts + sizes[scores.owners]
        gained = (stops <= last) & (totals[stops.minimum(last)] > totals[starts])
        shares.append(scores.sum(gained) / (scores.counts - sizes + 1))
    return torch.stack(shares, 1)
