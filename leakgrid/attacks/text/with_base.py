"""Membership attacks that ask what fine-tuning changed, token by token."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from leakgrid.attacks.text.attack import TextAttack, by_text
from leakgrid.core.attack import TextAccess
from leakgrid.core.oracle import Oracle
from leakgrid.core.readings import Readings
from leakgrid.games.membership.attack import MembershipChallenge

WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)


class Reference(TextAttack):
    """How much likelier a text is than under the base model (Carlini et al., 2021)."""

    name: ClassVar[str] = "reference"
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities", "a base model")

    def measure(self, read: Readings) -> Tensor:
        return read.mean(read.gains)

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        """Answers of one word may all have gained. Signs then tell nothing, and the gain's size decides."""
        own, gains = by_text(
            oracle, challenge, lambda read: torch.stack([self.measure(read), read.mean(read.gains)], 1)
        ).unbind(1)
        return own if own.min() != own.max() else gains


class Windows(Reference):
    """The share of short runs of tokens that got likelier (arXiv 2601.02751)."""

    name: ClassVar[str] = "windows"

    def measure(self, read: Readings) -> Tensor:
        return shares_of_windows(read).mean(1)


class ErrorZone(Reference):
    """Where the model's first choice is wrong, the share of change that was upward (arXiv 2601.12104)."""

    name: ClassVar[str] = "error-zone"
    text_access: ClassVar[tuple[TextAccess, ...]] = (*Reference.text_access, "first choices")

    def measure(self, read: Readings) -> Tensor:
        assert read.top is not None
        gains = read.gains.where(~read.top, 0)
        upward = (read.sum(gains.relu()) / read.sum(gains.abs())).nan_to_num(0.5)
        # A text with no error at all is the best remembered, not the worst.
        return upward.where(read.sum(~read.top) > 0, 1.0)


def shares_of_windows(read: Readings) -> Tensor:
    """Shaped (texts, sizes of window). A text that is shorter than the window is one window."""
    totals, starts = functional.pad(read.gains.cumsum(0), (1, 0)), torch.arange(len(read.owners))
    last, shares = (read.firsts + read.counts)[read.owners], []
    for size in WINDOWS:
        sizes = read.counts.clamp(max=size)
        stops = starts + sizes[read.owners]
        gained = (stops <= last) & (totals[stops.minimum(last)] > totals[starts])
        shares.append(read.sum(gained) / (read.counts - sizes + 1))
    return torch.stack(shares, 1)
