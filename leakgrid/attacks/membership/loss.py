"""The loss attack (Yeom et al., 2018)."""

from typing import ClassVar

from torch import Tensor

from leakgrid.attacks.membership.text import by_text
from leakgrid.core.data import CLASSIFIED
from leakgrid.core.margins import margins
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.language.model import TextAccess


class Loss(MembershipAttack):
    """A low loss means member (Yeom et al., 2018). Cheap, but misses most of what LiRA finds."""

    name = "loss"
    any_task = True
    reads = (*CLASSIFIED, "text")
    text_access: ClassVar[tuple[TextAccess, ...]] = ("log-probabilities",)
    makes_up_rows: ClassVar[bool] = False

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        if challenge.texts:
            return by_text(oracle, challenge, lambda scores: scores.mean(scores.log_probs))
        return margins(oracle(challenge.candidates.inputs), challenge.candidates.labels)
