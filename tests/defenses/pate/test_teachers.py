from dataclasses import replace

import pytest
import torch

from leakgrid.core.data import Rows
from leakgrid.defenses.pate import teachers
from leakgrid.defenses.pate.teachers import Teachers, shards
from leakgrid.training.stacked import fit_many

KINDS = ["features", "raw", "network"]


def predictions(kind, job, count=10):
    made = dict(Teachers(count=count, kind=kind, epochs=10).predictions(job))
    return torch.stack([made[teacher] for teacher in range(count)])


def test_shards_are_disjoint_and_leave_no_row_out(digits):
    parts = shards(digits.private[:1003], 10, seed=0)
    assert sorted(torch.cat(parts).tolist()) == list(range(1003))
    assert all(50 < len(part) < 150 for part in parts)


@pytest.mark.parametrize("kind", KINDS)
def test_adding_removing_or_relabelling_a_row_changes_one_teacher(kind, job_of):
    job = job_of(private=103, public=150)
    rows, before = job.rows, predictions(kind, job)
    # 1e6 would show in any scale fitted on the rows.
    wild = Rows(torch.full_like(rows.inputs[:1], 1e6), rows.labels[:1])
    relabelled = Rows(rows.inputs[:1], rows.labels[:1] + 1) + rows[1:]
    for neighbour in (rows[1:], wild + rows, relabelled):
        assert (predictions(kind, replace(job, rows=neighbour)) != before).any(dim=1).sum() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_not_scaled_by_its_private_rows(kind, job_of):
    job = job_of(private=103, public=150)
    rows, public = (Rows(part.inputs.flatten(1), part.labels) for part in (job.rows, job.public))
    job = replace(job, kind="table", rows=rows, public=public)
    wild = Rows(rows.inputs[:1].index_fill(1, torch.tensor([400]), 1e6), rows.labels[:1])
    after = predictions(kind, replace(job, rows=rows + wild))
    assert (after != predictions(kind, job)).any(dim=1).sum() == 1


def test_stacks_are_halved_when_memory_runs_out_and_vote_as_single_teachers_do(job_of, monkeypatch):
    job, sizes = job_of(private=250, public=100), []
    single = predictions("network", job, count=8)

    def cramped(networks, *others):
        sizes.append(len(networks))
        if len(networks) > 2:
            raise torch.OutOfMemoryError
        fit_many(networks, *others)

    monkeypatch.setattr(teachers, "teachers_at_once", lambda job: 8)
    monkeypatch.setattr(teachers, "fit_many", cramped)
    assert (predictions("network", job, count=8) == single).double().mean() > 0.99
    assert max(sizes) > 2 >= sizes[-1]


@pytest.mark.parametrize(("kind", "least"), [("features", 0.9), ("raw", 0.7), ("network", 0.7)])
def test_every_teacher_votes_once_and_the_plurality_is_mostly_right(kind, least, job_of):
    job = job_of()
    votes = Teachers(count=7, kind=kind, epochs=15).run(job).tensors["votes"]
    assert votes.shape == (300, 10)
    assert (votes.sum(1) == 7).all()
    assert (votes.argmax(1) == job.public.labels).double().mean() > least


def test_there_may_be_a_teacher_for_every_row(job_of):
    votes = Teachers(count=20, kind="raw", epochs=1).run(job_of(private=20)).tensors["votes"]
    assert (votes.sum(1) == 20).all()


def test_teachers_without_a_row_favour_no_class(job_of):
    votes = Teachers(count=100, kind="raw", epochs=1).run(job_of(private=1)).tensors["votes"]
    assert 9 <= votes.min() <= votes.max() <= 11


def test_a_teacher_that_diverges_casts_no_vote(job_of):
    job = job_of(private=103)
    job = replace(job, recipe=replace(job.recipe, learning_rate=1e30))
    with pytest.raises(FloatingPointError, match="diverged"):
        predictions("network", job)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_teachers_on_a_gpu_elect_what_those_on_a_cpu_do(kind, job_of):
    teachers = Teachers(count=7, kind=kind, epochs=15)
    here, there = (teachers.run(job_of(device=device)).tensors["votes"] for device in ("cpu", "cuda"))
    assert (here.argmax(1) == there.argmax(1)).double().mean() > 0.9
