"""Reference models: the attacker's own, trained with the target's recipe and defense on known halves."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from leakgrid.benchmark.cell import Cell
from leakgrid.benchmark.models import job_for, serve, training_identity
from leakgrid.benchmark.stage import Context, Stage
from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Data
from leakgrid.core.devices import in_stacks, stack_size, stacks_roughly
from leakgrid.core.oracle import Served
from leakgrid.core.seeds import derive, generator
from leakgrid.core.training import weights_of

VERSION = 1


def random_half(rows: int, seed: int) -> Tensor:
    """A mask with exactly half of the rows set, rounding down."""
    return torch.randperm(rows, generator=generator(seed, "half")) < rows // 2


def halves(rows: int, count: int, seed: int) -> Tensor:
    """That many masks, in complementary pairs, so that every row is in half of them."""
    return torch.stack([random_half(rows, derive(seed, n // 2)) ^ bool(n % 2) for n in range(count)])


def reference_stage(cell: Cell, data: Data, count: int, device: torch.device) -> Stage:
    identity = training_identity(cell, data) | {"defense": cell.training.identity(), "version": VERSION}
    identity |= {"count": count, "bfloat16": stacks_roughly(device)}
    return Stage("references", identity, partial(_train, cell, count))


def serve_references(cell: Cell, context: Context) -> tuple[list[Served], Tensor]:
    """The models, behind the cell's output defenses, and which private rows each was trained on."""
    weights = dict(context.inputs["references"].tensors)
    included = weights.pop("included")
    models = [
        serve(cell, context, {key: w[place] for key, w in weights.items()}) for place in range(len(included))
    ]
    return models, included


def _train(cell: Cell, count: int, context: Context) -> Artifact:
    seed, job = cell.seed_for("references"), job_for(cell, context.data.private, context)
    included = halves(len(job.rows), count, seed)

    def train(places: Sequence[int]) -> list[dict[str, Tensor]]:
        subsets, seeds = (
            [included[n].nonzero()[:, 0] for n in places],
            [derive(seed, "model", n) for n in places],
        )
        return [weights_of(network) for network in cell.training.train_references(job, subsets, seeds)]

    parameters = sum(parameter.numel() for parameter in job.network().parameters())
    activations = 100 * job.recipe.batch_size * job.rows.inputs[0].numel()
    models = in_stacks(range(count), stack_size(4 * (6 * parameters + activations), context.device), train)
    return Artifact(
        {"included": included} | {key: torch.stack([m[key] for m in models]) for key in models[0]}
    )
