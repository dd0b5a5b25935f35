"""Stop training early: a model that sees a record less often remembers less of it."""

from dataclasses import replace

from pydantic import Field

from leakgrid.core.defense import Job
from leakgrid.defenses.plain import Plain


class FewerEpochs(Plain):
    """Train for fewer epochs than the target's recipe has. Gives no formal guarantee."""

    name = "fewer-epochs"
    headline = ("epochs",)

    epochs: int = Field(1, ge=1, le=10_000, description="Passes over the private rows, at most.")

    def adjust(self, job: Job) -> Job:
        return replace(job, recipe=replace(job.recipe, epochs=min(self.epochs, job.recipe.epochs)))
