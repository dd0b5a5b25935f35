"""The attack's only way to the model. Every row passes the meter."""

from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor, nn

from leakgrid.core.devices import without_cudnn_recurrence
from leakgrid.core.meter import Meter
from leakgrid.core.networks import declares, is_capturable
from leakgrid.core.training import device_of

Predict = Callable[[Tensor], Tensor]


class Served(nn.Module):
    """A network as its users meet it: probabilities, passed through the output defenses."""

    def __init__(self, network: nn.Module, filters: Sequence[Predict] = ()) -> None:
        super().__init__()
        self.network, self.filters = network.eval().requires_grad_(False), filters
        self.device = device_of(network)
        defenses = (getattr(apply, "__self__", apply) for apply in filters)
        self.capturable = is_capturable(network) and all(declares(each, "capturable") for each in defenses)

    def forward(self, inputs: Tensor) -> Tensor:
        scores = self.network(inputs.to(self.device)).float().softmax(-1)
        for apply in self.filters:
            scores = apply(scores)
        return scores


@torch.no_grad()
def in_batches(predict: Predict, inputs: Tensor) -> Tensor:
    """Predict in pieces whose activations stay small, whatever the size of one input."""
    values = 2**24 if inputs.is_cuda else 2**18
    pieces = inputs.split(max(1, values // prod(inputs.shape[1:])))
    return predict(pieces[0]) if len(pieces) == 1 else torch.cat([predict(piece) for piece in pieces])


class Oracle(Meter):
    """Black-box access: scores in, no gradients out."""

    def __init__(self, predict: Predict, budget: int) -> None:
        super().__init__(budget)
        self._predict = predict
        self.capturable = isinstance(predict, Served) and predict.capturable
        """Whether a query may be captured in a CUDA graph."""
        self._all_finite: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        self.charge(len(inputs))
        return self._watch(in_batches(self._predict, inputs.detach()))

    def _watch(self, scores: Tensor) -> Tensor:
        # Kept on the device and read once at the end, so that a query never waits for the host.
        finite = scores.isfinite().all()
        self._all_finite = finite if self._all_finite is None else self._all_finite.logical_and_(finite)
        return scores

    def verify(self) -> None:
        """An attack that got no answers, or NaN for answers, has shown nothing."""
        if self._all_finite is None:
            raise RuntimeError("the attack never queried the model")
        if not self._all_finite:
            raise FloatingPointError("the model answered with NaN or infinity")


class WhiteBoxOracle(Oracle):
    """Also gives gradients. A row's forward and backward pass is one query."""

    def __init__(self, model: Served, budget: int) -> None:
        super().__init__(model, budget)
        self._network = model.network

    def gradient(self, inputs: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability of its class, and the gradient of that with respect to the row."""
        self.charge(len(inputs))
        inputs = inputs.detach().requires_grad_()
        with without_cudnn_recurrence(self._network):
            chosen = self._network(inputs).log_softmax(-1).gather(1, classes[:, None])[:, 0]
        (gradient,) = torch.autograd.grad(chosen.sum(), inputs)
        return self._watch(chosen.detach()), gradient
