"""What every attack declares. Each game adds the challenge that its attacks receive."""

from typing import ClassVar, Literal

from leakgrid.core.component import Component

Access = Literal["labels", "scores", "white-box"]


class Attack(Component):
    game: ClassVar[str]
    access: ClassVar[Access] = "scores"

    @property
    def knowledge(self) -> str:
        """What the attacker is assumed to have besides the oracle. Boards show it."""
        return "none"
