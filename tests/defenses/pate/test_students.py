import pytest
import torch

from leakgrid.core.data import Rows
from leakgrid.defenses.pate.features import PublicFeatures
from leakgrid.defenses.pate.students import fit_student
from leakgrid.targets.trained.classifiers import Cnn2, Soft

STUDENTS = ["supervised", "consistency", "vat", "gan"]


def fitted(job, student, labelled, pool, steps):
    network = job.network()
    fit_student(network, student, labelled.to(job.device), pool.to(job.device), steps, 3e-3, seed=0)
    return network


@pytest.mark.parametrize("student", STUDENTS)
def test_a_student_learns_from_a_hundred_labels(student, job_of, accuracy_of):
    job = job_of(public=1000)
    assert accuracy_of(fitted(job, student, job.public[:100], job.public.inputs, 200)) > 0.55


@pytest.mark.gpu
@pytest.mark.parametrize("student", STUDENTS)
def test_a_student_learns_when_its_step_is_replayed_as_a_graph(student, job_of, accuracy_of):
    job = job_of(public=2500, model=Cnn2, device="cuda")
    assert accuracy_of(fitted(job, student, job.public[:200], job.public.inputs, 1000)) > 0.85


@pytest.mark.parametrize("student", STUDENTS)
def test_only_semi_supervised_students_read_the_unlabelled_rows(student, job_of):
    job = job_of(model=Soft)
    first, second = (
        fitted(job, student, job.public[:10], pool, 60)[-1].weight
        for pool in job.public.inputs[100:].chunk(2)
    )
    assert torch.equal(first, second) == (student == "supervised")


@pytest.mark.parametrize("student", STUDENTS)
def test_a_student_learns_a_table(student, job_of):
    job = job_of()
    table = Rows(job.public.inputs.flatten(1), job.public.labels)
    network = fitted(job, student, table[:100], table.inputs, 40)
    assert (network(table.inputs[100:]).argmax(1) == table.labels[100:]).double().mean() > 0.4


def test_representatives_come_once_each_and_cover_the_classes_early(digits):
    pool = digits.public[:1000]
    order = PublicFeatures(pool.inputs, 10).representatives()
    assert sorted(order.tolist()) == list(range(1000))
    assert len(pool.labels[order[:20]].unique()) == 10
