"""PATE with its privacy taken out, which is what its cost in accuracy is measured against."""

from pydantic import Field

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, Trained, TrainingDefense
from leakgrid.core.notice import Notice
from leakgrid.core.recipe import Recipe
from leakgrid.defenses.pate.students import fit_student
from leakgrid.defenses.pate.teachers import Teacher, Teachers, pool_of, refuse_without_pool


class PateBaseline(TrainingDefense):
    """PATE's features and student with no privacy: one teacher sees every row, and adds no noise."""

    name = "pate-baseline"

    teacher: Teacher = Field(
        "features", description="Ridge regression on public features or raw inputs, or the target's network."
    )
    teacher_epochs: int = Field(30, ge=1, le=10_000, description="Passes of a network teacher over the rows.")
    steps: int = Field(5000, ge=1, le=1_000_000, description="The student's training steps.")
    learning_rate: float = Field(3e-3, gt=0, description="The student's initial rate.")

    def why_not_applicable(self, data: Data) -> Notice | None:
        reason = Notice("other data", "{name} needs a classifier, not a text model", name=self.name)
        return reason if data.kind == "text" else None

    def check(self, data: Data, rows: int, recipe: Recipe) -> None:
        refuse_without_pool(self.name, data)

    def baseline(self) -> TrainingDefense:
        return self

    def preparation(self) -> Teachers:
        return Teachers(count=1, kind=self.teacher, epochs=self.teacher_epochs)

    def train(self, job: Job) -> Trained:
        votes = (job.prepared or self.preparation().run(job)).tensors["votes"]
        pool, network = pool_of(job).inputs, job.network()
        rows = Rows(pool, votes.argmax(1).to(job.device))
        fit_student(network, "supervised", rows, pool, self.steps, self.learning_rate, job.seed)
        return Trained(network)
