"""RMIA with generic networks as references, for a model whose training cannot be repeated."""

from typing import ClassVar, Self

from pydantic import Field

from leakgrid.attacks.membership.rmia import Rmia
from leakgrid.core.attack import Allowance


class StandIns(Rmia):
    """Small networks learn which rows are hard. A given model that is sure of one has probably seen it."""

    name: ClassVar[str] = "stand-ins"
    generic_references: ClassVar[bool] = True

    references: int = Field(4, le=64, description="Small networks to train.")
    alter: bool = Field(False, description="They cannot answer for altered rows, so this stays false.")

    @property
    def knowledge(self) -> str:
        return f"{self.references} generic reference models"

    @property
    def clears(self) -> tuple[str, ...]:
        return ()

    def allowed(self, allowance: Allowance) -> Self:
        return self.unaltered()
