from dataclasses import replace

import pytest
import torch

from leakgrid.core.data import Rows
from leakgrid.defenses.pate.teachers import Teachers, shards

KINDS = ["features", "raw", "network"]


def ballots(kind, job):
    return torch.cat(list(Teachers(count=10, kind=kind, epochs=20).ballots(job)))


def test_shards_are_disjoint_and_leave_no_row_out():
    parts = shards(103, 10, seed=0)
    assert sorted(torch.cat(parts).tolist()) == list(range(103))
    assert sorted(map(len, parts)) == [10] * 7 + [11] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_changing_one_private_row_changes_one_teacher(kind, job_of, digits):
    job = job_of(private=103, public=150)
    before = ballots(kind, job)
    # The last row is where a padded stack would read from; 1e6 would show in any scale fitted on the rows.
    for row, image in [(0, digits.private.inputs[500]), (102, digits.private.inputs[501]), (50, 1e6)]:
        inputs, labels = job.rows.inputs.clone(), job.rows.labels.clone()
        inputs[row], labels[row] = image, (labels[row] + 1) % 10
        after = ballots(kind, replace(job, rows=Rows(inputs, labels)))
        assert (after != before).any(dim=1).sum() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_not_scaled_by_its_private_rows(kind, job_of):
    job = job_of(private=103, public=150)
    rows, public = (Rows(part.inputs.flatten(1), part.labels) for part in (job.rows, job.public))
    job = replace(job, kind="table", rows=rows, public=public)
    inputs = rows.inputs.clone()
    inputs[7, 400] = 1e6
    after = ballots(kind, replace(job, rows=Rows(inputs, rows.labels)))
    assert (after != ballots(kind, job)).any(dim=1).sum() == 1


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


def test_a_teacher_that_diverges_casts_no_vote(job_of):
    job = job_of(private=103)
    job = replace(job, recipe=replace(job.recipe, learning_rate=1e30))
    with pytest.raises(FloatingPointError, match="diverged"):
        ballots("network", job)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_teachers_on_a_gpu_elect_what_those_on_a_cpu_do(kind, job_of):
    teachers = Teachers(count=7, kind=kind, epochs=15)
    here, there = (teachers.run(job_of(device=device)).tensors["votes"] for device in ("cpu", "cuda"))
    assert (here.argmax(1) == there.argmax(1)).double().mean() > 0.9
