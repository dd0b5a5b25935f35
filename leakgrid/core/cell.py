"""One combination of target, defenses, attack and seed."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from leakgrid.core.attack import Attack
from leakgrid.core.component import is_built_in
from leakgrid.core.defense import Examples, Serving, ServingDefense, TrainingDefense
from leakgrid.core.model import Filter, Filters, Predict
from leakgrid.core.record import UNDEFENDED
from leakgrid.core.stage import Context
from leakgrid.core.target import BaseTarget
from leakgrid.language.texts import Part
from leakgrid.utils.seeds import derive


class _PerhapsMasked(Filter):
    masks_scores = True

    def __call__(self, scores: Tensor, inputs: Tensor) -> Tensor:
        return scores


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
    in_protocol: bool = False
    """It is a cell of a benchmark's track."""

    @property
    def is_entry(self) -> bool:
        """Some defense is a plug-in in a track, where nothing is taken on trust."""
        return self.in_protocol and not all(
            is_built_in(type(each)) for each in (self.training, *self.outputs)
        )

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
        # An entry may make its scores up without saying so. An attack that alters no rows trusts them.
        suspect = self.is_entry and self.attack.game == "membership" and self.attack.makes_up_rows
        filters = [
            output.filter_for(Serving(derive(seed, place, reference), *shared))
            for place, output in enumerate((*self.training.outputs, *self.outputs))
        ]
        return [*filters, *[_PerhapsMasked()] * suspect]

    def settings(self) -> dict[str, Any]:
        return self.target.all_settings() | {
            "training": self.training.settings(),
            "outputs": [output.settings() for output in self.outputs],
            "attack": self.attack.settings(),
        }
