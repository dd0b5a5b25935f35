"""Chen, Yu and Fritz, "RelaxLoss: Defending Membership Inference Attacks without Losing Utility" (2022)."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.defenses.plain import CustomLoss


class RelaxLoss(CustomLoss):
    """Keep the training loss from falling below a target (Chen et al., 2022). Gives no formal guarantee."""

    name = "relaxloss"
    headline = ("alpha",)

    alpha: float = Field(0.5, gt=0, description="The mean loss to keep; about that of unseen rows.")
    upper: float = Field(1.0, gt=0, le=1, description="The most that a flattened label gives the true class.")

    def loss(self, logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
        usual = functional.cross_entropy(logits, labels)
        if epoch % 2 == 0 or usual > self.alpha:
            return (usual - self.alpha).abs()
        # Wrong rows keep their own class's probability, and the rest is spread evenly, so that no rival wins.
        own = logits.detach().softmax(1).gather(1, labels[:, None]).clamp(max=self.upper)
        flattened = ((1 - own) / (logits.shape[1] - 1)).expand_as(logits).scatter(1, labels[:, None], own)
        wrong = logits.argmax(1) != labels
        return (wrong * functional.cross_entropy(logits, flattened, reduction="none")).mean() - usual
