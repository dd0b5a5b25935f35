"""A torch module as a model."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from leakgrid.models.adapters.adapter import Local
from leakgrid.models.adapters.signature import as_numbers
from leakgrid.models.inspection.stored_rows import stored_rows
from leakgrid.models.outputs.answers import Answers, Kind
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.readers.examples import Inputs
from leakgrid.utils.errors import InputError


class Network(Local):
    """Asked in evaluation mode, on its own device, and left as it was found."""

    description = "a torch module"
    free = True

    def __init__(self, network: nn.Module) -> None:
        self.network, self.name = network, type(network).__name__
        weights = (*network.parameters(), *network.buffers())
        self._like = next((w for w in weights if w.is_floating_point()), torch.empty(0))
        self._plain_scores: int | None = None
        """How many scores a row gets, once it has answered with one tensor that could carry gradients."""
        if hasattr(network, "save_pretrained"):
            self.advice = "; for texts or pictures, give a Hugging Face model as a pipeline, or as its folder"
        self._takes_tokens = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in network.modules())

    def answer(self, inputs: Inputs) -> Answers:
        try:
            batch = torch.tensor(as_numbers(inputs), device=self._like.device)
        except InputError as error:
            raise InputError(f"{error}{self.advice}") from None
        tokens = self._takes_tokens and not batch.is_floating_point()
        with evaluating(self.network):
            given = self.network(batch.long() if tokens else batch.to(self._like.dtype))
        if isinstance(given, torch.Tensor) and given.ndim == 2 and self._like.numel() and not tokens:
            self._plain_scores = given.shape[1]
        return self.answers_in(given, inputs.shape[0])

    def on(self, device: str) -> "Network":
        return self if self._like.device.type == device else Network(copy.deepcopy(self.network).to(device))

    def content(self) -> Any:
        return self.network

    def readable_objects(self) -> Any:
        return self.network

    def stored_rows(self, members: Inputs) -> str | None:
        return stored_rows(self.network, members, self.answer)

    def has_gradients(self, predictions: Predictions) -> bool:
        return self._plain_scores == len(predictions.classes) and predictions.kind != "labels"

    def logits_network(self, prepare: Callable[[Tensor], Tensor], kind: Kind) -> nn.Module:
        return _Logits(copy.deepcopy(self.network).float(), prepare, kind).eval().requires_grad_(False)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


class _Logits(nn.Module):
    def __init__(self, network: nn.Module, prepare: Callable[[Tensor], Tensor], kind: Kind) -> None:
        super().__init__()
        self.network, self._prepare, self._kind = network, prepare, kind

    def forward(self, rows: Tensor) -> Tensor:
        scores = self.network(self._prepare(rows))
        return (scores + 1e-30).log() if self._kind == "probabilities" else scores
