"""What the membership attacks on language models share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.core.data import DataKind
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.games.membership.groups import WORST_GROUP_AUC
from leakgrid.games.membership.metrics import METRICS
from leakgrid.language.model import TextAccess
from leakgrid.language.oracle import LanguageOracle
from leakgrid.language.scores import TokenScores
from leakgrid.utils.meter import Meter

TEXTS_AT_ONCE = 1024


def by_text(
    oracle: Meter, challenge: MembershipChallenge, measure: Callable[[TokenScores], Tensor]
) -> Tensor:
    assert isinstance(oracle, LanguageOracle)
    parts = challenge.candidates.inputs.split(TEXTS_AT_ONCE)
    return torch.cat([measure(oracle.score_candidates(part)) for part in parts])


class TextAttack(MembershipAttack):
    reads: ClassVar[tuple[DataKind, ...]] = ("text",)
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities",)

    @property
    def knowledge(self) -> str:
        return "the base model" if "a base model" in self.text_access else "none"

    @property
    def clears(self) -> tuple[str, ...]:
        """Without the base model, a text that is easy cannot be told from one that was learnt."""
        calibrated = "a base model" in self.text_access
        return tuple(metric.column for metric in (*METRICS, WORST_GROUP_AUC)) if calibrated else ()

    @property
    def makes_up_rows(self) -> bool:
        return False

    def score(self, oracle: Meter, challenge: MembershipChallenge) -> Tensor:
        return by_text(oracle, challenge, self.measure)

    @abstractmethod
    def measure(self, scores: TokenScores) -> Tensor:
        """A score for each text; higher means member."""
