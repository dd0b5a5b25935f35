"""A given model, or one of its references, behind the contract that games use."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from leakgrid.core.model import Filters, Model
from leakgrid.models.answer_cache import row_keys
from leakgrid.readers.examples import Inputs
from leakgrid.targets.given.rows import GivenData, are_tokens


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
    device: torch.device | str = "cpu"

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

    def defended(self, scores: Tensor, inputs: Tensor) -> Tensor:
        if self.filters and are_tokens(inputs):
            inputs = self.data.candidates.inputs[self.data.find(inputs)].to(inputs.device)
        return super().defended(scores, inputs)

    def on_own_rows(self, inputs: Inputs) -> Tensor:
        """For rows in the user's own form, which may hold words."""
        if self.data.codec.numeric:
            rows = self.data.codec.encode(inputs, inputs.shape[0])
        else:  # An output defense gets a number that stands for each row.
            rows = torch.from_numpy((row_keys(inputs) % 2**32).astype(np.float64))[:, None]
        scores = torch.from_numpy(self.ask(inputs)).to(self.device, self.dtype)
        return self.defended(scores, rows.to(self.device))

    def whole_answer(self, inputs: Tensor) -> Tensor:
        if self.logits is None or self.filters or ((places := self.data.find(inputs)) < 0).any():
            return self(inputs)
        return torch.from_numpy(self.logits[places.numpy()]).to(inputs.device, self.dtype)
