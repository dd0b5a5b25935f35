"""MI-Face: Fredrikson et al., "Model Inversion Attacks that Exploit Confidence Information" (2015)."""

import torch
from pydantic import Field

from leakgrid.core.oracle import Oracle, WhiteBoxOracle
from leakgrid.games.inversion.attack import InversionChallenge, Inverted, SelectiveInversion, checkpoints
from leakgrid.utils.images import blur


class MiFace(SelectiveInversion):
    """MI-Face (Fredrikson et al., 2015): from a blank image, climb each class's confidence. White-box."""

    name = "mi-face"
    access = "white-box"

    queries: int = Field(1000, gt=0, le=10**10, description="Gradients taken, all classes together.")
    distance: float = Field(
        0.3, gt=0, description="The climb's whole length, as a root mean square per pixel."
    )
    start: float = Field(0.0, ge=-1, le=1, description="The blank image's level; -1 is black.")
    smoothing: float = Field(1.0, ge=0, description="The paper's denoising: each gradient's blur, in pixels.")

    def invert(self, oracle: Oracle, challenge: InversionChallenge) -> Inverted:
        assert isinstance(oracle, WhiteBoxOracle)
        classes = challenge.wanted
        images = torch.full((len(classes), *challenge.shape), self.start, device=challenge.device)
        steps = self.queries // len(classes)
        snapshots, read_outs = {}, checkpoints(steps, earliest=1)
        for step in range(1, steps + 1):
            direction = blur(oracle.gradient(images, classes)[1], self.smoothing)
            size = direction.square().mean((1, 2, 3), keepdim=True).sqrt()
            images = (images + self.distance / steps * direction / size.clamp(min=1e-20)).clamp(-1, 1)
            if step in read_outs:
                snapshots[oracle.used] = images
        return Inverted(snapshots)
