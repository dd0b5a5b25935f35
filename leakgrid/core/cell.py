"""One combination of target, defenses, attack and seed."""

from dataclasses import dataclass
from typing import Any

from leakgrid.core.attack import Attack
from leakgrid.core.defense import Examples, Serving, ServingDefense, TrainingDefense
from leakgrid.core.model import Filters, Predict
from leakgrid.core.record import UNDEFENDED
from leakgrid.core.stage import Context
from leakgrid.core.target import BaseTarget
from leakgrid.language.texts import Part
from leakgrid.utils.seeds import derive


@dataclass(frozen=True)
class Cell:
    target: BaseTarget
    training: TrainingDefense
    outputs: tuple[ServingDefense, ...]
    attack: Attack
    seed: int
    shown_as: tuple[str, str, str] | None = None
    """The target, defense and attack in the results, where their labels will not do."""
    added: bool = False
    """Not asked for, but run because no pass can do without it."""
    part: Part | None = None
    """The part of each text that is scored, if it is not the usual one."""

    @property
    def names(self) -> tuple[str, str, str]:
        labels = [defense.label for defense in (self.training, *self.outputs)]
        defense = " + ".join(labels[1:] if self.outputs and labels[0] == UNDEFENDED else labels)
        return self.shown_as or (self.target.label, defense, self.attack.label)

    @property
    def label(self) -> str:
        return f"{', '.join(self.names)}, seed {self.seed}"

    def seed_for(self, role: str) -> int:
        """Independent of the defense and of the cell's place in the grid, so that comparisons are paired."""
        return self.target.seed_for(self.seed, role)

    def filters(
        self,
        context: Context,
        reference: int | None = None,
        examples: Examples | None = None,
        undefended: Predict | None = None,
    ) -> Filters:
        """The output defenses of the model, or of one of its references: no attacker has the model's seed."""
        data, seed = context.data, self.seed_for("outputs")
        shared = len(data.classes), data.spread.to(context.device), undefended, examples
        return [
            output.filter_for(Serving(derive(seed, place, reference), *shared))
            for place, output in enumerate((*self.training.outputs, *self.outputs))
        ]

    def settings(self) -> dict[str, Any]:
        return self.target.all_settings() | {
            "training": self.training.settings(),
            "outputs": [output.settings() for output in self.outputs],
            "attack": self.attack.settings(),
        }
