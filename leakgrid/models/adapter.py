"""A finished model that can be asked: any callable, a torch module, or a scikit-learn estimator."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from leakgrid.core.errors import InputError
from leakgrid.core.meter import Meter
from leakgrid.models.outputs import Answers, Kind, label_codes, places_of
from leakgrid.models.scored import Predictions
from leakgrid.models.signature import InputSpec, as_answers, as_numbers
from leakgrid.readers.code import user_code
from leakgrid.readers.examples import Inputs, select

Train = Callable[[Any, Any], Any]
"""From inputs and labels to a fresh model, trained as the audited one was."""


class Adapter(ABC):
    description: ClassVar[str]
    free: ClassVar[bool] = False
    """Asking surely costs nothing but time, so attacks may make up rows without being told to."""
    name: str
    kind: Kind | None = None
    """What it gives, where that is known."""
    batch_size: int | None = None
    slot: InputSpec | None = None
    """Its one input, where it declares that."""
    columns: Sequence[str] | None = None
    """Those of a table that it reads, where it names them."""
    output: str | None = None
    """Which of several named outputs holds the scores, where the user says so."""

    @abstractmethod
    def ask(self, inputs: Inputs, meter: Meter) -> Answers:
        """Charge the meter for every row before the model sees it."""

    def declare(self, slots: Sequence[InputSpec]) -> None:
        self.slot = slots[0] if len(slots) == 1 else None
        self.columns = [slot.name for slot in slots] if len(slots) > 1 else None

    def trainer(self, classes: Sequence[str]) -> Train | None:
        """For a model that knows how it was trained."""
        return None

    def content(self) -> Any:
        """What decides all its answers, for `fingerprint`. None where that cannot be seen."""
        return None

    def stored_rows(self, members: Inputs) -> str | None:
        """How it holds its training rows, if it does, as in "its 312 support vectors are training rows"."""
        return None

    def has_gradients(self, predictions: Predictions) -> bool:
        return False

    def logits_network(self, prepare: Callable[[Tensor], Tensor], kind: Kind) -> nn.Module:
        """For a model that `has_gradients`: a copy that gives logits for the rows that `prepare` makes."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Free whatever was opened."""


class Local(Adapter):
    @abstractmethod
    def answer(self, inputs: Inputs) -> Answers: ...

    def ask(self, inputs: Inputs, meter: Meter) -> Answers:
        meter.charge(len(inputs))
        with user_code(f"asking {self.name}"), torch.no_grad():
            return self.answer(inputs)


class Function(Local):
    description = "a Python callable"

    def __init__(self, function: Callable[[Any], Any], takes_tensors: bool) -> None:
        self._function, self._takes_tensors = function, takes_tensors
        self.name = getattr(function, "__name__", type(function).__name__).strip("<>")

    def answer(self, inputs: Inputs) -> Answers:
        # A copy, because a function may change its argument in place.
        given = torch.tensor(np.asarray(inputs)) if self._takes_tensors else inputs.copy()
        return as_answers(self._function(given), len(inputs), self.output)


class Network(Local):
    """Asked in evaluation mode, on its own device, and left as it was found."""

    description = "a torch module"
    free = True

    def __init__(self, network: nn.Module) -> None:
        self.network, self.name = network, type(network).__name__
        self._like = next((w for w in network.parameters() if w.is_floating_point()), torch.empty(0))
        self._plain_scores: int | None = None
        """How many scores a row gets, once it has answered with one tensor that could carry gradients."""
        self._takes_tokens = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in network.modules())

    def answer(self, inputs: Inputs) -> Answers:
        batch = torch.tensor(as_numbers(inputs), device=self._like.device)
        tokens = self._takes_tokens and not batch.is_floating_point()
        modes = [(module, module.training) for module in self.network.modules()]
        try:
            given = self.network.eval()(batch.long() if tokens else batch.to(self._like.dtype))
        finally:
            for module, training in modes:
                module.training = training
        if isinstance(given, torch.Tensor) and given.ndim == 2 and self._like.numel() and not tokens:
            self._plain_scores = given.shape[1]
        return as_answers(given, len(inputs), self.output)

    def on(self, device: str) -> "Network":
        return self if self._like.device.type == device else Network(copy.deepcopy(self.network).to(device))

    def content(self) -> Any:
        return self.network

    def has_gradients(self, predictions: Predictions) -> bool:
        return self._plain_scores == len(predictions.classes) and predictions.kind != "labels"

    def logits_network(self, prepare: Callable[[Tensor], Tensor], kind: Kind) -> nn.Module:
        return _Logits(copy.deepcopy(self.network).float(), prepare, kind).eval().requires_grad_(False)


class _Logits(nn.Module):
    def __init__(self, network: nn.Module, prepare: Callable[[Tensor], Tensor], kind: Kind) -> None:
        super().__init__()
        self.network, self._prepare, self._kind = network, prepare, kind

    def forward(self, rows: Tensor) -> Tensor:
        scores = self.network(self._prepare(rows))
        return (scores + 1e-30).log() if self._kind == "probabilities" else scores


class Estimator(Local):
    """Anything with scikit-learn's interface. Its clones are trained just as it was."""

    description = "a scikit-learn estimator"
    free = True
    METHODS: ClassVar[Mapping[str, Kind]] = {
        "predict_proba": "probabilities",
        "decision_function": "logits",
        "predict_log_proba": "logits",
        "predict": "labels",
    }

    def __init__(self, estimator: Any, kind: Kind | None) -> None:
        self._estimator, self.name = estimator, type(estimator).__name__
        if not hasattr(estimator, "classes_"):
            raise InputError(f"{self.name} has no `classes_`: an audit needs a classifier that is fitted")
        self._classes = np.asarray(estimator.classes_)
        self.columns = list(getattr(estimator, "feature_names_in_", ())) or None
        # An estimator that counts no features takes documents, as a text vectoriser does.
        self._takes_documents = not hasattr(estimator, "n_features_in_")
        offered = [(m, k) for m, k in self.METHODS.items() if hasattr(estimator, m) and kind in (None, k)]
        if not offered:
            raise InputError(f"{self.name} has no method that gives {kind}")
        self._method, self.kind = offered[0]

    def answer(self, inputs: Inputs) -> Answers:
        given = getattr(self._estimator, self._method)(_arranged(inputs, self.columns, self._takes_documents))
        return Answers(as_answers(given, len(inputs)).values, list(self._classes))

    def content(self) -> Any:
        return self._estimator, self._method

    def trainer(self, classes: Sequence[str]) -> Train | None:
        if not hasattr(self._estimator, "get_params"):
            return None
        from sklearn.base import clone

        in_order = [classes[place] for place in places_of(list(self._classes), classes)]
        with user_code(f"cloning {self.name}"):
            return _Clones(
                clone(self._estimator),
                self._classes,
                in_order,
                self.kind,
                self.columns,
                self._takes_documents,
            )


@dataclass(frozen=True, eq=False)
class _Clones:
    """It holds nothing that was learnt, so models of one recipe share their references."""

    unfitted: Any
    own_classes: np.ndarray
    names: Sequence[str]
    kind: Kind | None
    columns: Sequence[str] | None
    takes_documents: bool

    def __call__(self, inputs: Inputs, labels: np.ndarray) -> Estimator:
        from sklearn.base import clone
        from sklearn.exceptions import ConvergenceWarning

        own_labels = self.own_classes[
            label_codes(np.asarray(labels), self.names, lambda _: "a reference model")
        ]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            rows = _arranged(inputs, self.columns, self.takes_documents)
            return Estimator(clone(self.unfitted).fit(rows, own_labels), self.kind)


def _arranged(inputs: Inputs, columns: Sequence[str] | None, takes_documents: bool) -> Inputs:
    if isinstance(inputs, pd.DataFrame):
        if columns:
            return select(inputs, columns, "the data")
        return inputs.iloc[:, 0].to_numpy() if takes_documents and inputs.shape[1] == 1 else inputs.to_numpy()
    rows = np.asarray(inputs)
    rows = rows.reshape(len(rows), -1) if rows.ndim > 2 else rows
    return pd.DataFrame(rows, columns=columns) if columns else rows


def in_memory(model: Any, kind: Kind | None, takes_tensors: bool) -> Adapter:
    if isinstance(model, Adapter):
        return model
    if isinstance(model, nn.Module):
        return Network(model)
    owner, method = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if method in Estimator.METHODS and hasattr(owner, "classes_"):
        return Estimator(owner, kind or Estimator.METHODS[method])
    if hasattr(model, "get_params") or (hasattr(model, "classes_") and not callable(model)):
        return Estimator(model, kind)
    if callable(model):
        return Function(model, takes_tensors)
    raise InputError(
        "a model is a file, a URL, a torch module, a scikit-learn estimator or a callable, "
        f"not {type(model).__name__}"
    )
