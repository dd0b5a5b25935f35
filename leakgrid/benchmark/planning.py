"""From cells to the stages that they need. All input is checked here, before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from leakgrid.benchmark.auditing.finished import game_of
from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.games.game import Game
from leakgrid.benchmark.models import model_stage, utility_stage
from leakgrid.benchmark.shelf import DataShelf, Shelved
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.errors import InputError
from leakgrid.core.seeds import seeded


@dataclass(frozen=True)
class PlannedCell:
    cell: Cell
    data: Shelved
    stages: dict[str, Stage] = field(default_factory=dict)
    """By role: model, utility, evidence and score. Empty when there is an objection."""
    objection: str | None = None
    budget: int = 0
    cpu_seconds: float = 0.0

    def all_stages(self) -> list[Stage]:
        """Each stage once, after its inputs."""

        def walk(stage: Stage) -> Iterator[Stage]:
            for needed in stage.inputs.values():
                yield from walk(needed)
            yield stage

        return list({found.key: found for stage in self.stages.values() for found in walk(stage)}.values())


def plan_cells(cells: Sequence[Cell], shelf: DataShelf, device: torch.device) -> list[PlannedCell]:
    planned = []
    faults: dict[str, None] = {}
    for cell in cells:
        shelf[cell.target]  # Data that cannot be read is one fault, not one for each cell.
        try:
            planned.append(_plan(cell, shelf, device))
        except InputError as error:
            faults[f"{cell.target.label}: {error}"] = None
    if faults:
        raise InputError("\n".join(faults))
    return planned


def _plan(cell: Cell, shelf: DataShelf, device: torch.device) -> PlannedCell:
    data, shelved = shelf[cell.target], shelf.shelved(cell.target)
    game = game_of(cell)
    if data.kind not in game.reads:
        objection = f"{cell.attack.name} attacks models of {' or '.join(game.reads)}, not of {data.kind}"
        return PlannedCell(cell, shelved, objection=objection)
    if reason := game.objection(data) or cell.training.objection(data):
        return PlannedCell(cell, shelved, objection=reason)
    cell.target.check(data)
    game.check(data)
    plan = game.plan()
    cell.training.check(data, plan.row_count(data), cell.target.recipe)

    model = model_stage(game.cell, plan, data)
    identity = {
        "attack": cell.attack.identity(),
        "outputs": [output.identity() for output in cell.outputs],
        "game": game.version,
        "seed": cell.seed_for("attack"),
        "precision": game.precision(device),
    }
    needs = game.attack_needs(data, device) | game.outside_needs(data, shelf.source)
    evidence = Stage("attack", identity, partial(_attack, game), {"model": model, **needs})
    score = Stage("score", {}, game.score, {"model": model, "evidence": evidence, **game.score_needs(data)})
    utility = utility_stage(game.cell, model)
    stages = {"model": model, "utility": utility, "evidence": evidence, "score": score}
    return PlannedCell(cell, shelved, stages, budget=game.budget(data), cpu_seconds=game.cpu_seconds(data))


def _attack(game: Game, context: Context) -> Artifact:
    with seeded(game.cell.seed_for("attack")):
        return game.attack(context)
