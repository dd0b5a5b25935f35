"""One combination of target, defenses, attack and seed."""

from dataclasses import dataclass
from typing import Any

from leakgrid.core.attack import Attack
from leakgrid.core.defense import OutputDefense, TrainingDefense
from leakgrid.core.record import UNDEFENDED
from leakgrid.core.seeds import derive
from leakgrid.core.target import Target


@dataclass(frozen=True)
class Cell:
    target: Target
    training: TrainingDefense
    outputs: tuple[OutputDefense, ...]
    attack: Attack
    seed: int

    @property
    def defense_label(self) -> str:
        labels = [defense.label for defense in (self.training, *self.outputs)]
        return " + ".join(labels[1:] if self.outputs and labels[0] == UNDEFENDED else labels)

    @property
    def label(self) -> str:
        return f"{self.target.label}, {self.defense_label}, {self.attack.label}, seed {self.seed}"

    def seed_for(self, role: str) -> int:
        """Independent of the defense and of the cell's place in the grid, so that comparisons are paired."""
        return derive(self.seed, role, self.target.name, self.target.data.name)

    def settings(self) -> dict[str, Any]:
        return {
            "target": self.target.settings(),
            "data": self.target.data.settings(),
            "training": self.training.settings(),
            "outputs": [output.settings() for output in self.outputs],
            "attack": self.attack.settings(),
        }
