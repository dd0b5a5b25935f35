from typing import ClassVar

from torch import Tensor

from leakgrid.attacks.membership.signals import margins
from leakgrid.core.membership import MembershipAttack, MembershipChallenge
from leakgrid.core.oracle import Oracle


class Loss(MembershipAttack):
    """A low loss means member (Yeom et al., 2018). Cheap, but misses most of what LiRA finds."""

    name: ClassVar[str] = "loss"

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        return margins(oracle(challenge.candidates.inputs), challenge.candidates.labels)
