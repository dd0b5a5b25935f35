"""A cheaper form of GAMIN (Aïvodji et al., 2019), in which all classes share one pair of networks."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from leakgrid.attacks.gamin.attack import GaminAttack
from leakgrid.attacks.gamin.networks import ConditionalGenerator, DenseSurrogate, StackedNetwork
from leakgrid.attacks.gamin.training import BATCH, QUERIES_PER_STEP
from leakgrid.games.inversion.attack import InversionChallenge


class GaminShared(GaminAttack):
    """GAMIN with one surrogate and one generator for all classes, by default with a prior. Quick on a CPU."""

    name: ClassVar[str] = "gamin-shared"
    surrogate: ClassVar[Callable[..., StackedNetwork]] = DenseSurrogate
    generator: ClassVar[Callable[..., StackedNetwork]] = ConditionalGenerator

    queries: int = Field(
        128_000, gt=0, le=10**10, description="Rows sent to the model, all classes together."
    )

    def minimum_queries(self, classes: int) -> int:
        return QUERIES_PER_STEP + BATCH

    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        return [challenge.wanted[None]]
