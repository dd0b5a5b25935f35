"""The contract between the verbatim game and its attacks."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from leakgrid.core.attack import Attack


class VerbatimAttack(Attack):
    """The attack says where to try. The game asks the model, and knows the right answer."""

    game: ClassVar[str] = "verbatim"

    samples: int = Field(100, ge=1, le=10**9, description="For the chance that sampling gives a text.")

    @property
    def knowledge(self) -> str:
        return "the text up to there"

    @property
    def makes_up_rows(self) -> bool:
        return False

    @abstractmethod
    def stretches(self, runs: Sequence[range], prompted: bool) -> list[range]:
        """The tokens that the model is to write, each after all before it, given a text's scored runs.

        `prompted`: what stands before each run is the text's own, and can serve as its prefix.
        """
