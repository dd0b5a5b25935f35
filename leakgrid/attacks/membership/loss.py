"""The loss attack (Yeom et al., 2018)."""

from typing import ClassVar

from torch import Tensor

from leakgrid.core.margins import margins
from leakgrid.core.oracle import Oracle
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge


class Loss(MembershipAttack):
    """A low loss means member (Yeom et al., 2018). Cheap, but misses most of what LiRA finds."""

    name: ClassVar[str] = "loss"
    any_task: ClassVar[bool] = True

    @property
    def makes_up_rows(self) -> bool:
        return False

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        return margins(oracle(challenge.candidates.inputs), challenge.candidates.labels)
