"""Aïvodji et al., "GAMIN: An Adversarial Approach to Black-Box Model Inversion" (2019)."""

from collections.abc import Callable
from math import prod
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from leakgrid.attacks.gamin.attack import GaminAttack
from leakgrid.attacks.gamin.networks import PaperGenerator, PaperSurrogate, StackedNetwork
from leakgrid.attacks.gamin.training import BATCH, QUERIES_PER_STEP
from leakgrid.games.inversion.attack import InversionChallenge
from leakgrid.utils.devices import stack_size

GENERATOR_BYTES, SURROGATE_BYTES_PER_PIXEL = 6e7, 7e4
GENERATOR_CPU_SECONDS, SURROGATE_CPU_SECONDS_PER_PIXEL = 0.1, 1e-4
"""Of one class's step."""
GUIDED_CPU_SECONDS, GUIDED_CPU_SECONDS_PER_STEP = 8, 0.05
"""Of one class."""


class Gamin(GaminAttack):
    """GAMIN (Aïvodji et al., 2019): a surrogate and a generator per class, by default with a prior."""

    name: ClassVar[str] = "gamin"
    surrogate: ClassVar[Callable[..., StackedNetwork]] = PaperSurrogate
    generator: ClassVar[Callable[..., StackedNetwork]] = PaperGenerator
    smallest_side: ClassVar[int] = PaperSurrogate.SMALLEST_SIDE

    queries: int = Field(
        12_800_000, gt=0, le=10**10, description="Rows sent to the model, all classes together."
    )

    def minimum_queries(self, classes: int) -> int:
        return classes * (QUERIES_PER_STEP + BATCH)

    def cpu_seconds(self, shape: tuple[int, ...], classes: int) -> float:
        if self.recipe == "guided":
            members, steps = len(self.classes or range(classes)), self.queries / QUERIES_PER_STEP
            return GUIDED_CPU_SECONDS * members + GUIDED_CPU_SECONDS_PER_STEP * steps
        step = GENERATOR_CPU_SECONDS + SURROGATE_CPU_SECONDS_PER_PIXEL * prod(shape[1:])
        return step * self.queries / QUERIES_PER_STEP

    def stacks(self, challenge: InversionChallenge) -> list[Tensor]:
        member = GENERATOR_BYTES + SURROGATE_BYTES_PER_PIXEL * prod(challenge.shape[1:])
        # On a CPU, stacked convolutions are slower than a loop.
        stacked = self.execution == "fast" and challenge.device.type == "cuda"
        size = stack_size(member, challenge.device) if stacked else 1
        return list(challenge.wanted[:, None].split(size))
