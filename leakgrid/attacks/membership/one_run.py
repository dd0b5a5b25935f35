from typing import ClassVar

from torch import Tensor

from leakgrid.attacks.membership.signals import FLOOR
from leakgrid.core.membership import MembershipChallenge
from leakgrid.core.one_run import CanaryAttack
from leakgrid.core.oracle import Oracle


class OneRun(CanaryAttack):
    """A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023)."""

    name: ClassVar[str] = "one-run"

    def score(self, oracle: Oracle, challenge: MembershipChallenge) -> Tensor:
        canaries = challenge.candidates
        logits = (oracle(canaries.inputs).double() + FLOOR).log()
        logits -= logits.mean(1, keepdim=True)
        # A model favours some classes on any noise. Only what it adds for a canary's own label tells.
        return (logits - logits.mean(0)).gather(1, canaries.labels[:, None])[:, 0]
