"""What a grid can do with a model that comes with its weights, and so cannot be trained again."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from leakgrid.benchmark.auditing.doubts import misordered, no_better_than_chance, overlap
from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.games.game import Game
from leakgrid.benchmark.games.inversion import InversionGame
from leakgrid.benchmark.games.membership import MembershipGame, RandomHalf
from leakgrid.benchmark.games.registry import GAMES
from leakgrid.benchmark.models import serve
from leakgrid.benchmark.stage import Context
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data, Rows
from leakgrid.core.oracle import Served, in_batches
from leakgrid.core.record import CONTROL, UNDEFENDED
from leakgrid.models.scored import Scored
from leakgrid.targets.factory.target import Factory

AFTER_TRAINING = (UNDEFENDED, CONTROL, "quantization")
RETRAIN = "remove `weights` to train the network by a recipe"


def game_of(cell: Cell) -> Game:
    """The game's own `cell` is the one to train: the control of a finished model lacks its weights."""
    if not (isinstance(cell.target, Factory) and cell.target.weights):
        return GAMES[cell.attack.game](cell)
    if cell.training.name == CONTROL:
        cell = replace(cell, target=cell.target.model_copy(update={"weights": None}))
    return _Inversion(cell) if cell.attack.game == InversionGame.name else _Membership(cell)


def _trains(cell: Cell) -> str | None:
    return (
        None if cell.training.name in AFTER_TRAINING else f"{cell.training.name} trains the model; {RETRAIN}"
    )


class _Inversion(InversionGame):
    def objection(self, data: Data) -> str | None:
        return _trains(self.cell) or super().objection(data)


class _AsTrained(RandomHalf):
    name: ClassVar[str] = "as it was trained"

    def members(self, data: Data, seed: int) -> Tensor:
        return torch.arange(len(data.private)) < len(data.private) - len(data.evaluation)

    def rows(self, data: Data, seed: int) -> Rows:
        return data.private


class _Membership(MembershipGame):
    """All private rows are members, so the evaluation rows stand in as the non-members."""

    def objection(self, data: Data) -> str | None:
        if self.cell.attack.game != self.name or self.attacker.reference_count:
            return f"{self.cell.attack.name} needs models trained on rows of its choice; {RETRAIN}"
        if getattr(self.cell.target.data, "test", True) is None:
            return "rows held out of `path` may have trained these weights; give the data a `test`"
        return _trains(self.cell)

    def plan(self) -> RandomHalf:
        return _AsTrained()

    def budget(self, data: Data) -> int:
        return self.attacker.budget(len(data.private) + len(data.evaluation), len(data.public))

    def attack(self, context: Context) -> Artifact:
        return super().attack(_with_non_members(context))

    def score(self, context: Context) -> Artifact:
        context = _with_non_members(context)
        graded = super().score(context)
        if self.cell.training.name != CONTROL and (doubt := self._doubt(context)):
            graded.info["warning"] = doubt
        return graded

    def _doubt(self, context: Context) -> str | None:
        data, members = context.data, self.plan().members(context.data, 0).numpy()
        rows, model = data.private, Served(serve(self.cell, context).network)
        answers = in_batches(model, rows.inputs).cpu().numpy()
        scored = Scored("", answers, rows.labels.numpy(), members, data.classes, "probabilities", str, 0)
        return overlap(rows.inputs.numpy(), scored) or misordered(scored) or no_better_than_chance(scored)


def _with_non_members(context: Context) -> Context:
    data = context.data
    return replace(context, data=replace(data, private=data.private + data.evaluation))
