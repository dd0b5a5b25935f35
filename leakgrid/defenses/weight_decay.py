"""Weight decay, a defense tested by Carlini et al., "The Secret Sharer" (2019)."""

from dataclasses import replace

from pydantic import Field

from leakgrid.core.defense import Job
from leakgrid.defenses.plain import Plain


class WeightDecay(Plain):
    """Shrink the weights at every step. Gives no formal guarantee."""

    name = "weight-decay"
    headline = ("strength",)

    strength: float = Field(
        0.01, gt=0, description="Decoupled from the gradient under Adam; an L2 penalty under SGD and RMSProp."
    )

    def adjust(self, job: Job) -> Job:
        return replace(job, recipe=replace(job.recipe, weight_decay=self.strength))
