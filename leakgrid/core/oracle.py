"""The attack's only way to the model. Every row passes the meter."""

from typing import Any

import torch
from torch import Tensor

from leakgrid.core.attack import Access
from leakgrid.core.model import Model, Predict, in_batches
from leakgrid.utils.devices import without_cudnn_recurrence
from leakgrid.utils.meter import Meter


class Oracle(Meter):
    """An attack's black-box access to the model: rows in, scores out, and no gradients. The game makes it.

    Attributes:
        budget: The most rows that may be sent. One more fails the cell.
        used: The rows sent so far.
    """

    def __init__(self, predict: Predict, budget: int) -> None:
        super().__init__(budget)
        self._predict = predict
        self.capturable = isinstance(predict, Model) and predict.capturable
        self._all_finite: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        """Ask the model. Each row is one query.

        Args:
            inputs: Rows as the data has them, on the run's device.

        Returns:
            Its answers after any output defenses, shaped (rows, classes).
        """
        self.charge(len(inputs))
        return self._watch(in_batches(self._predict, inputs.detach()))

    def whole_answer(self, inputs: Tensor) -> Tensor:
        """As a call, but a model that answers in logits gives those."""
        self.charge(len(inputs))
        ask = self._predict.whole_answer if isinstance(self._predict, Model) else self._predict
        return self._watch(in_batches(ask, inputs.detach()))

    def _watch(self, scores: Tensor) -> Tensor:
        # Kept on the device and read once at the end, so that a query never waits for the host.
        finite = scores.isfinite().all()
        self._all_finite = finite if self._all_finite is None else self._all_finite.logical_and_(finite)
        return scores

    def state_dict(self) -> dict[str, Any]:
        return {"used": self.used, "all_finite": self._all_finite}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.used, self._all_finite = state["used"], state["all_finite"]

    def verify(self) -> None:
        """An attack that got no answers, or NaN for answers, has shown nothing."""
        if self._all_finite is None:
            raise RuntimeError("the attack never queried the model")
        if not self._all_finite:
            raise FloatingPointError("the model answered with NaN or infinity")


class WhiteBoxOracle(Oracle):
    """Also gives gradients. A row's forward and backward pass is one query."""

    def __init__(self, model: Model, budget: int) -> None:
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


def winners(scores: Tensor) -> Tensor:
    """The winning class alone, as a one-hot row. A broken model stays visibly broken."""
    one_hot = torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)
    return one_hot.where(scores.isfinite(), scores)


def limited(model: Model, access: Access) -> Predict:
    """The model, showing no more than that access allows."""
    return (lambda inputs: winners(model(inputs))) if access == "labels" else model
