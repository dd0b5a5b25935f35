"""Membership attacks on language models: each turns a text's scores, token by token, into one number."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.games.membership.groups import WORST_GROUP_AUC
from leakgrid.games.membership.metrics import METRICS
from leakgrid.language.model import TextAccess
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.scores import TokenScores
from leakgrid.training.ridge import left_out_fit
from leakgrid.utils.meter import Meter

TEXTS_AT_ONCE = 1024
WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)
STEPS = (-1.0, -0.5, -0.2, 0.0, 0.2, 0.5, 1.0, 2.0)
"""Of a token's gain over the base model, in nats."""
BANDS = (-1.0, -3.0, -6.0)
"""Of the base model's log-probability: training moves a hard token otherwise than an easy one."""
RANGES = ((-2, 0), (0, 0.5), (0, 2))
MOST_ROWS = 20_000


def by_text(
    oracle: Meter, challenge: MembershipChallenge, measure: Callable[[TokenScores], Tensor]
) -> Tensor:
    assert isinstance(oracle, LanguageOracle)
    parts = challenge.candidates.inputs.split(TEXTS_AT_ONCE)
    return torch.cat([measure(oracle.score_candidates(part)) for part in parts])


class TextAttack(MembershipAttack):
    """One that needs a base model asks what fine-tuning changed. The others cannot clear a model."""

    reads = ("text",)
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities",)
    makes_up_rows: ClassVar[bool] = False

    @property
    def knowledge(self) -> str:
        return "the base model" if "a base model" in self.text_access else "none"

    @property
    def clears(self) -> tuple[str, ...]:
        """Without the base model, a text that is easy cannot be told from one that was learnt."""
        calibrated = "a base model" in self.text_access
        return tuple(metric.column for metric in (*METRICS, WORST_GROUP_AUC)) if calibrated else ()

    def score(self, oracle: Meter, challenge: MembershipChallenge) -> Tensor:
        return by_text(oracle, challenge, self.measure)

    @abstractmethod
    def measure(self, scores: TokenScores) -> Tensor:
        """A score for each text; higher means member."""


class Zlib(TextAttack):
    """A text's loss, divided by its compressed length (Carlini et al., 2021)."""

    name = "zlib"

    def measure(self, scores: TokenScores) -> Tensor:
        return scores.mean(scores.log_probs) / scores.zipped


class MinK(TextAttack):
    """A member has no very unlikely tokens (Shi et al., 2024)."""

    name = "min-k"

    share: float = Field(0.2, gt=0, le=1, description="The least likely tokens that are averaged.")

    def measure(self, scores: TokenScores) -> Tensor:
        return mean_of_lowest(scores, scores.log_probs, self.share)


class MinKPlusPlus(MinK):
    """As min-k, with each token set against the model's other choices there (Zhang et al., 2025)."""

    name = "min-k++"
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities", "whole distributions")

    def measure(self, scores: TokenScores) -> Tensor:
        assert scores.standardised is not None
        return mean_of_lowest(scores, scores.standardised, self.share)


def mean_of_lowest(scores: TokenScores, values: Tensor, share: float) -> Tensor:
    order = values.argsort(stable=True)
    rising = values[order[scores.owners[order].argsort(stable=True)]]
    kept = (scores.counts.double() * share + 1e-9).long().clamp(min=1)
    places = torch.arange(len(values)) - scores.firsts[scores.owners]
    return scores.sum(rising.where(places < kept[scores.owners], 0)) / kept


class Reference(TextAttack):
    """How much likelier a text is than under the base model (Carlini et al., 2021)."""

    name = "reference"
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

    name = "windows"

    def measure(self, scores: TokenScores) -> Tensor:
        return shares_of_windows(scores).mean(1)


class ErrorZone(Reference):
    """Where the model's first choice is wrong, the share of change that was upward (arXiv 2601.12104)."""

    name = "error-zone"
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


class Combined(TextAttack):
    """Every score that the access allows, weighed by a regression that never saw the text that it grades."""

    name = "combined"
    folds = 5
    knowledge: ClassVar[str] = "other texts' membership"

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
