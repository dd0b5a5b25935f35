"""The contract between the inversion game and its attacks."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.attack import Allowance, Attack
from leakgrid.core.oracle import Oracle


@dataclass(frozen=True)
class InversionChallenge:
    """Draw one image per class.

    Attributes:
        shape: Channels, height and width.
        classes: The number of classes that the model has.
        device: Where to make tensors.
        outside_images: The images of the data set that the attack declared in `outside_data`, in their own
            size. An attack that `needs_auxiliary_images` gets the data's public pictures of other people
            instead.
        chosen: If only some classes are attacked. The attack may then draw those alone, in this order.
    """

    shape: tuple[int, ...]
    classes: int
    device: torch.device
    outside_images: Tensor | None = None
    chosen: tuple[int, ...] | None = None

    @property
    def wanted(self) -> Tensor:
        """The classes to draw."""
        return torch.tensor(self.chosen or range(self.classes), device=self.device)


@dataclass(frozen=True)
class Inverted:
    """What an inversion attack gives back.

    Attributes:
        snapshots: The attack's answer, (classes, *shape), by the number of queries spent on it. The last is
            final.
        raw: The final answer before post-processing.
        diagnostics: Further result columns.
        curves: Each shaped (points, 2): queries spent, and the value.
        copies: The attack's copies of the model, from rows to scores, by the number of queries spent on each.
    """

    snapshots: dict[int, Tensor]
    raw: Tensor | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Tensor] = field(default_factory=dict)
    copies: dict[int, Callable[[Tensor], Tensor]] = field(default_factory=dict)


def checkpoints(last: int, earliest: int) -> list[int]:
    """When to take snapshots: at the last step, and at each half of it, down to the earliest."""
    return [last >> halvings for halvings in range(12, 0, -1) if last >> halvings >= earliest] + [last]


class InversionAttack(Attack):
    """An attack that draws what each class looks like. The game seeds torch's global generators first.

    Attributes:
        smallest_side: The fewest pixels that a side of the images may have.
        needs_auxiliary_images: It gets the data's public pictures of other people, as `outside_images`.
        queries: Rows sent to the model, all classes together.
        access: "scores", or "labels" for one-hot answers alone.
        clears: The metrics on which a low figure from it may let a model pass. By default, none.
        any_task: It also attacks regressors and multi-label classifiers.
    """

    game: ClassVar[str] = "inversion"
    headline: ClassVar[tuple[str, ...]] = ("queries",)
    smallest_side: ClassVar[int] = 1
    needs_auxiliary_images: ClassVar[bool] = False

    queries: int = Field(gt=0, le=10**10, description="Rows sent to the model, all classes together.")

    @property
    def outside_data(self) -> str | None:
        """The name of a public data set that the attacker holds."""
        return None

    def made_up_rows(self, candidates: int) -> int:
        return self.queries

    def allowed(self, allowance: Allowance) -> Self:
        queries = allowance.inversion_queries
        return self.with_defaults(queries=queries) if queries and self.access != "white-box" else self

    def minimum_queries(self, classes: int) -> int:
        """The smallest budget with which it can attack that many `classes`."""
        return classes

    def precision(self, device: torch.device) -> str:
        """The number format that it computes in on that `device`. It is part of the stage's key."""
        return "float32"

    def cpu_seconds(self, shape: tuple[int, ...], classes: int) -> float:
        """A rough running time on a CPU, for so many `classes` of images of that `shape`."""
        return 0.0

    @abstractmethod
    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        """Draw the classes, with at most `queries` queries.

        Args:
            oracle: The only way to the model. Going past its budget fails the cell.
            challenge: The shape of an image, and the classes to draw.

        Returns:
            One image for each class, with values from -1 to 1.
        """


class SelectiveInversion(InversionAttack):
    """An attack that can be limited to some classes."""

    classes: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] | None = Field(
        None,
        min_length=2,
        description="The classes to attack, two or more; unset is all. Such an attack clears no model.",
    )
