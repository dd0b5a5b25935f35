"""The stages that train a cell's model and measure its utility, and the way back from weights to a model."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.games.game import Plan
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Preparation
from leakgrid.core.oracle import Served
from leakgrid.core.training import weights_of
from leakgrid.targets.factory.target import Factory


def training_identity(cell: Cell, data: Data) -> dict[str, Any]:
    """All that decides a trained model, but for its rows and its defense."""
    identity = {"data": data.digest, "target": cell.target.identity(), "seed": cell.seed_for("training")}
    return identity | ({"outline": cell.target.outline(data)} if isinstance(cell.target, Factory) else {})


def model_stage(cell: Cell, plan: Plan, data: Data) -> Stage:
    identity = training_identity(cell, data) | {"plan": plan.identity()}
    inputs = {}
    if preparation := cell.training.preparation():
        work = partial(_prepare, cell, plan, preparation)
        inputs["prepared"] = Stage("prepare", identity | {"preparation": preparation.identity()}, work)
    return Stage(
        "train", identity | {"defense": cell.training.identity()}, partial(_train, cell, plan), inputs
    )


def utility_stage(cell: Cell, model: Stage) -> Stage:
    identity = {"outputs": [output.identity() for output in cell.outputs]}
    return Stage("utility", identity, partial(_measure_utility, cell), {"model": model})


def job_for(cell: Cell, rows: Rows, context: Context) -> Job:
    data = context.data
    return Job(
        build=partial(cell.target.build, data),
        recipe=cell.target.recipe,
        kind=data.kind,
        rows=rows,
        public=data.public,
        classes=len(data.classes),
        seed=cell.seed_for("training"),
        device=context.device,
        prepared=context.inputs.get("prepared"),
    )


def serve(cell: Cell, context: Context, weights: dict[str, Tensor] | None = None) -> Served:
    """The cell's trained model, or another with these weights, behind the cell's output defenses."""
    with torch.random.fork_rng([]):
        network = cell.target.build(context.data)
    network.load_state_dict(context.inputs["model"].tensors if weights is None else weights)
    return Served(network.to(context.device), [output.apply for output in cell.outputs])


def _prepare(cell: Cell, plan: Plan, preparation: Preparation, context: Context) -> Artifact:
    return preparation.run(job_for(cell, plan.rows(context.data, cell.seed_for("plan")), context))


def _train(cell: Cell, plan: Plan, context: Context) -> Artifact:
    seed, history = cell.seed_for("plan"), []

    def observe(network: nn.Module, epoch: int) -> None:
        if figures := plan.observe(network, epoch, context.data, seed):
            history.append({"epoch": epoch, **figures})

    job = job_for(cell, plan.rows(context.data, seed), context)
    trained = cell.training.train(replace(job, after_epoch=observe))
    info = {
        "guarantee": (guarantee := trained.guarantee_on(context.data)) and guarantee.model_dump(),
        "metrics": trained.metrics,
        "details": trained.details | {"history": history},
        "warning": trained.warning,
    }
    return Artifact(weights_of(trained.network), info)


def _measure_utility(cell: Cell, context: Context) -> Artifact:
    return Artifact(info={"metrics": cell.target.utility(serve(cell, context), context.data)})
