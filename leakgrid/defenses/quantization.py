"""Quantised weights, a defense tested by Carlini et al., "The Secret Sharer" (2019)."""

import torch
from pydantic import Field
from torch import nn

from leakgrid.defenses.plain import Plain


class Quantization(Plain):
    """After training, round each weight tensor to evenly spaced levels. Gives no formal guarantee."""

    name = "quantization"
    headline = ("bits",)

    bits: int = Field(8, ge=1, le=16, description="A tensor keeps at most 2^bits values.")

    def finish(self, network: nn.Module) -> nn.Module:
        with torch.no_grad():
            for weight in network.parameters():
                lowest, highest = weight.aminmax()
                if step := (highest - lowest) / (2**self.bits - 1):
                    weight.copy_(((weight - lowest) / step).round() * step + lowest)
        return network
