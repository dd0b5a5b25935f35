"""PATE's section: what the teachers said, what it cost, and how that compares with the papers."""

from collections.abc import Sequence

from leakgrid.core.metric import Metric
from leakgrid.defenses.pate.report.models import ACCURACY, ANSWERED, TrainedCell, trained_models
from leakgrid.defenses.pate.report.papers import beside_published, claims
from leakgrid.defenses.pate.report.pictures import accuracy_against_epsilon, consensus
from leakgrid.reports.blocks import Row, Section, Table
from leakgrid.reports.results import Results

DIAGNOSTICS = [
    Metric(
        "teacher_accuracy",
        "Teacher accuracy",
        1,
        percent=True,
        meaning="The mean teacher's accuracy on the public rows.",
    ),
    Metric("consensus", "Consensus", 1, percent=True),
    Metric("questions", "Asked", 0, meaning="The public rows that the teachers were asked to label."),
    ANSWERED,
    Metric(
        "label_accuracy",
        "Label accuracy",
        1,
        percent=True,
        meaning="The share of the teachers' noisy answers that are right.",
    ),
    Metric("epsilon_expected", "Expected ε"),
    Metric("epsilon_independent", "Data-independent ε"),
]


def section(results: Results) -> Section | None:
    models = trained_models(results.records)
    students = [model for model in models if model.is_student]
    if not students:
        return None
    return Section.of(
        "PATE: teachers, answers and students",
        "Teachers vote on public inputs, and a student learns from their noisy answers. The figures about "
        "teachers are computed from private rows, and no ε covers them.",
        beside_published(students),
        claims(students),
        accuracy_against_epsilon(models),
        consensus(students),
        _answers(students),
    )


def _answers(students: Sequence[TrainedCell]) -> Table:
    rows = []
    for model in students:
        accuracy = f"Not ranked: {model.problem}" if model.problem else model.show(ACCURACY)
        cells = [model.task, model.defense, accuracy, model.epsilon, *map(model.show_mean, DIAGNOSTICS)]
        rows.append(Row(cells, "unsure" if model.problem else "plain"))
    return Table(
        "Questions and answers",
        "Consensus is the share of teachers in the largest camp, averaged over the public rows. ε is the "
        "greatest over the seeds, for the answers really given. Expected ε weighs each by its chance of "
        "passing the check, and is data-dependent and not sanitised. Data-independent ε charges every "
        "question asked in full.",
        ["Target", "Defense", ACCURACY.title, "ε", *(metric.title for metric in DIAGNOSTICS)],
        rows,
        figures=DIAGNOSTICS,
    )
