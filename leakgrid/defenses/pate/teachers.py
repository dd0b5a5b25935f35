"""The teachers, and the only part of PATE that reads private rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal

import torch
from torch import Tensor

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Preparation
from leakgrid.core.stage import Artifact
from leakgrid.defenses.pate.features import MainAxes, PublicFeatures, fit_ridge, in_parts
from leakgrid.training.stacked import fit_many
from leakgrid.utils.devices import in_stacks, stack_size
from leakgrid.utils.errors import InputError
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.seeds import derive

Teacher = Literal["features", "raw", "network"]

MAX_POOL = 20_000
"""Public rows beyond these are not used: finding neighbours takes time in the square of their number."""
BYTES_PER_PARAMETER = 50
"""What a network in training takes, with its gradients, optimizer and activations."""
BATCH_SIZE = 32


def pool_of(job: Job) -> Rows:
    return job.public[:MAX_POOL].to(job.device)


def refuse_without_pool(defense: str, data: Data) -> None:
    if not len(data.declared_public):
        raise InputError(
            f"{defense} needs public rows for its student to learn from, and the data has none; "
            "give it a `public` file of rows that anyone may see, or set `public_rows`"
        )


def shards(rows: Rows, teachers: int, seed: int) -> tuple[Tensor, ...]:
    """Each teacher's rows. A row's inputs alone decide: to add, remove or relabel it changes one shard."""
    owners = row_hashes(rows.inputs, seed, "shards") % teachers
    return owners.argsort(stable=True).split(owners.bincount(minlength=teachers).tolist())


class Teachers(Preparation):
    """Counts the teachers' votes on every row of the public pool."""

    name = "pate-teachers"
    version = 2

    count: int
    kind: Teacher
    epochs: int

    def run(self, job: Job) -> Artifact:
        votes = torch.zeros(len(pool_of(job)), job.classes, dtype=torch.int32)
        for _, choices in self.predictions(job):
            votes[torch.arange(len(votes)), choices] += 1
        return Artifact({"votes": votes})

    def predictions(self, job: Job) -> Iterator[tuple[int, Tensor]]:
        """Each teacher's number, and the class that it gives each row of the pool."""
        pool, rows_of = pool_of(job).inputs, {}
        for teacher, shard in enumerate(shards(job.rows, self.count, job.seed)):
            if len(shard):
                rows_of[teacher] = shard
            else:  # The accounting needs a vote from every teacher. These favour no class.
                yield teacher, torch.full((len(pool),), teacher % job.classes)
        yield from (self._networks if self.kind == "network" else self._ridges)(job, pool, rows_of)

    def _ridges(self, job: Job, pool: Tensor, rows_of: dict[int, Tensor]) -> Iterator[tuple[int, Tensor]]:
        embed = (PublicFeatures if self.kind == "features" else MainAxes)(pool, job.classes)
        queries = embed(pool)
        for teacher, shard in rows_of.items():
            # Shard by shard, so that not even rounding errors depend on another teacher's rows.
            rows = job.rows[shard].to(job.device)
            yield teacher, _choose(fit_ridge(embed(rows.inputs), rows.labels, job.classes)(queries))

    def _networks(self, job: Job, pool: Tensor, rows_of: dict[int, Tensor]) -> Iterator[tuple[int, Tensor]]:
        recipe, size = replace(job.recipe, epochs=self.epochs, batch_size=BATCH_SIZE), teachers_at_once(job)

        def train(stack: Sequence[int]) -> list[tuple[int, Tensor]]:
            seeds = [derive(job.seed, "teacher", teacher) for teacher in stack]
            networks = [replace(job, seed=seed).network() for seed in seeds]
            fit_many(networks, job.rows, [rows_of[teacher] for teacher in stack], recipe, seeds)
            with torch.no_grad():
                scores = (in_parts(network, pool) for network in networks)
                return list(zip(stack, map(_choose, scores), strict=True))

        def batches(teacher: int) -> int:
            return math.ceil(len(rows_of[teacher]) / BATCH_SIZE)

        # A stack takes as many steps as its longest shard needs, which must not change the other teachers.
        for _, alike in groupby(sorted(rows_of, key=batches), batches):
            yield from in_stacks(list(alike), size, train)


def teachers_at_once(job: Job) -> int:
    """A CPU gains little from stacks, and one teacher at a time keeps their rounding errors apart."""
    size = sum(parameter.numel() for parameter in job.network().parameters())
    return stack_size(BYTES_PER_PARAMETER * size, job.device) if job.device.type == "cuda" else 1


def _choose(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise FloatingPointError("a teacher diverged: some of its scores are NaN or infinite")
    return scores.argmax(-1).cpu()
