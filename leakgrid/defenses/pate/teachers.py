"""The teachers, and the only part of PATE that reads private rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor

from leakgrid.core.artifact import Artifact
from leakgrid.core.data import Rows
from leakgrid.core.defense import Job, Preparation
from leakgrid.core.devices import stack_size
from leakgrid.core.seeds import derive, generator
from leakgrid.core.stacked import fit_stacked
from leakgrid.defenses.pate.features import Atlas, fit_ridge, raw_features

Teacher = Literal["features", "raw", "network"]

MAX_POOL = 20_000
"""Public rows beyond these are not used: finding neighbours takes time in the square of their number."""
BYTES_PER_PARAMETER = 50
"""What a network in training takes, with its gradients, optimizer and activations."""
BATCH_SIZE = 32
ROWS_AT_ONCE = 256


def pool_of(job: Job) -> Rows:
    return job.public[:MAX_POOL].to(job.device)


def shards(rows: int, teachers: int, seed: int) -> tuple[Tensor, ...]:
    """Each row goes to one teacher, by its place and never by its content."""
    return torch.randperm(rows, generator=generator(seed, "shards")).tensor_split(teachers)


class Teachers(Preparation):
    """Counts the teachers' votes on every row of the public pool."""

    name: ClassVar[str] = "pate-teachers"

    count: int
    kind: Teacher
    epochs: int

    def run(self, job: Job) -> Artifact:
        votes = torch.zeros(len(pool_of(job)), job.classes, dtype=torch.int32, device=job.device)
        for ballots in self.ballots(job):
            votes.scatter_add_(1, ballots.T, torch.ones_like(ballots.T, dtype=votes.dtype))
        return Artifact({"votes": votes.cpu()})

    def ballots(self, job: Job) -> Iterator[Tensor]:
        """For one stack of teachers at a time, the class that each gives each row of the pool."""
        pool = pool_of(job).inputs
        return self._networks(job, pool) if self.kind == "network" else self._ridges(job, pool)

    def _ridges(self, job: Job, pool: Tensor) -> Iterator[Tensor]:
        embed = Atlas(pool, job.classes) if self.kind == "features" else raw_features(pool, job.classes)
        private = job.rows.to(job.device)
        features, queries = embed(private.inputs), embed(pool)
        width = features.shape[1]
        floats_each = (width + job.classes) * (2 * len(private) / self.count + 3 * width + ROWS_AT_ONCE)
        for stack in self._stacks(job, stack_size(4 * floats_each, job.device)):
            scores = fit_ridge(features[stack], private.labels[stack], job.classes)
            yield torch.cat([_choose(scores(part)) for part in queries.split(ROWS_AT_ONCE)], dim=1)

    def _networks(self, job: Job, pool: Tensor) -> Iterator[Tensor]:
        recipe = replace(job.recipe, epochs=self.epochs, batch_size=BATCH_SIZE)
        size = sum(parameter.numel() for parameter in job.network().parameters())
        for stack in self._stacks(job, stack_size(BYTES_PER_PARAMETER * size, job.device)):
            seeds = [derive(job.seed, "teacher", first) for first in stack[:, 0].tolist()]
            networks = [replace(job, seed=seed).network() for seed in seeds]
            fit_stacked(networks, job.rows, list(stack), recipe, seeds)
            with torch.no_grad():
                ballots = [
                    _choose(torch.cat([net(part) for part in pool.split(ROWS_AT_ONCE)])) for net in networks
                ]
            yield torch.stack(ballots)

    def _stacks(self, job: Job, most: int) -> Iterator[Tensor]:
        """Shards of equal size, shaped (teachers, rows), so that none is padded with another's rows."""
        every = shards(len(job.rows), self.count, job.seed)
        for size in sorted({len(shard) for shard in every}):
            yield from torch.stack([shard for shard in every if len(shard) == size]).split(most)


def _choose(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise FloatingPointError("a teacher diverged: some of its scores are NaN or infinite")
    return scores.argmax(-1)
