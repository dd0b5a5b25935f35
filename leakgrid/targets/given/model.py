"""A given model, or one of its references, behind the contract that games use."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.core.model import Filters, Model
from leakgrid.readers.examples import Inputs
from leakgrid.targets.given.rows import GivenData


@dataclass(eq=False)
class GivenModel(Model):
    """Its answers for the candidates are known. Only rows that an attack makes up reach the model itself."""

    data: GivenData
    known: Tensor
    ask: Callable[[Inputs], np.ndarray]
    filters: Filters
    dtype: torch.dtype = torch.float64
    logits: np.ndarray | None = None
    white_box: Callable[[], nn.Module] | None = None

    @property
    def network(self) -> nn.Module:
        if self.white_box is None:
            raise TypeError("this model gives no gradients")
        return self.white_box()

    def probabilities(self, inputs: Tensor) -> Tensor:
        places = self.data.find(inputs)
        scores = self.known[places]
        if (new := places < 0).any():
            scores[new] = torch.from_numpy(self.ask(self.data.codec.decode(inputs[new])))
        return scores.to(inputs.device, self.dtype)

    def whole_answer(self, inputs: Tensor) -> Tensor:
        if self.logits is None or self.filters or ((places := self.data.find(inputs)) < 0).any():
            return self(inputs)
        return torch.from_numpy(self.logits[places.numpy()]).to(inputs.device, self.dtype)
