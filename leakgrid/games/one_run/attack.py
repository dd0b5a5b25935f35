"""The contract between the one-run game and its attacks."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from leakgrid.games.membership.attack import MembershipAttack
from leakgrid.language.canaries import Planted

FEWEST_TOSSES = 20


class CanaryAttack(MembershipAttack):
    """A membership attack whose candidates are planted rows, each trained on by the toss of a coin."""

    game: ClassVar[str] = "one-run"

    canaries: int = Field(1000, ge=FEWEST_TOSSES, le=100_000, description="Rows of noise with random labels.")
    guesses: int = Field(
        200, ge=10, description="Canaries that are guessed about. Fix it before seeing a result."
    )
    delta: float = Field(1e-5, ge=0, lt=1, description="Used when the defense claims no delta of its own.")

    @model_validator(mode="after")
    def _no_more_guesses_than_canaries(self) -> Self:
        if self.worst_case:
            raise ValueError("it plants canaries of its own, so it takes no worst_case")
        if self.guesses > self.canaries:
            raise ValueError(f"guesses ({self.guesses}) cannot exceed canaries ({self.canaries})")
        return self

    def for_canaries(self, planted: Planted, requests: int | None) -> Self:
        count = len(planted.phrases)
        guesses = min(self.guesses, count) if "guesses" in self.model_fields_set else count // 2
        return self.model_copy(update={"canaries": count, "guesses": guesses})

    @property
    def knowledge(self) -> str:
        return "plants rows"
