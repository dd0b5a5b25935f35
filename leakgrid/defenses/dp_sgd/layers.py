"""Find every row's gradient in one pass, for a network with any `forward`.

The network runs under `vmap`, which shows it one row at a time, so no row can reach another. Each row gets
a view of its own of every weight, so autograd gives each row's gradient, however the weight is used. That
is slow for large weights. So the calls of linear, convolutional, embedding and recurrent layers are caught
and made for all rows at once, and their gradients are kept as `row_gradients` describes.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from leakgrid.core.data import Rows, task_of
from leakgrid.defenses.dp_sgd.recurrent import gru_step, lstm_step
from leakgrid.defenses.dp_sgd.row_gradients import Dense, Lookup, Outer, RowGradients, combined
from leakgrid.training.loop import row_losses

FEW_CHANNELS = 8
FromOutputs = Callable[[Tensor], RowGradients]
"""From the gradient of a layer's outputs to that of one of its weights."""


def row_gradients(network: nn.Module, parameters: Sequence[Tensor], rows: Rows) -> dict[int, RowGradients]:
    """By each parameter's place. Rows have their views on a second axis, and the loss is the views' mean.

    It raises if `vmap` cannot run the network. That is left unchanged, since a copy of it runs.
    """
    layers, shared = Layers(parameters), {id(each): each for each in network.parameters()}
    own = [each.detach().expand(len(rows), *each.shape).requires_grad_() for each in parameters]

    def loss(weights: list[Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        copied = copy.deepcopy(network, shared | dict(zip(map(id, parameters), weights, strict=True)))
        with layers.catching(weights):
            logits = copied(inputs.clone())
        return mean_loss(logits, labels)

    total = torch.vmap(loss, randomness="same")(own, rows.inputs, rows.labels).sum()
    edges = [edge for edge, _ in layers.calls]
    found = torch.autograd.grad(total, [*edges, *own, *parameters], allow_unused=True)
    if any(each is not None for each in found[len(edges) + len(own) :]):
        raise NotImplementedError("the network reaches a parameter that is not its copy's")
    if any(inputs._version != version for inputs, version in layers.inputs):
        raise NotImplementedError("the network changes a layer's input after the layer has read it")
    uses: dict[int, list[RowGradients]] = defaultdict(list)
    for (_, weights), gradient in zip(layers.calls, found, strict=False):
        for place, from_outputs in weights.items() if gradient is not None else ():
            uses[place].append(from_outputs(gradient))
    for place, gradient in enumerate(found[len(edges) :][: len(own)]):
        if gradient is not None:
            uses[place].append(Dense.of(gradient))
    return {place: combined(each) for place, each in uses.items()}


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Over one row's views. A squeeze() in the network may have lost the axis of a single one."""
    shape = (*labels.shape, -1) if task_of(labels) == "classification" else labels.shape
    return row_losses(logits.reshape(shape), labels).mean()


class Layers(TorchFunctionMode):
    """Catches the calls of layers. A call with options that it does not know is left to `vmap`."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self._shared = [each.detach().requires_grad_() for each in parameters]
        self.calls: list[tuple[Any, dict[int, FromOutputs]]] = []
        """Where each call's outputs are in the graph, and what their gradient means for its weights."""
        self.inputs: list[tuple[Tensor, int]] = []
        self._known: dict[Callable, Callable[..., Any]] = {
            functional.linear: self._linear,
            functional.conv1d: partial(self._convolution, functional.conv1d),
            functional.conv2d: partial(self._convolution, functional.conv2d),
            functional.embedding: self._embedding,
            functional.group_norm: self._group_norm,
            torch.lstm: partial(self._recurrent, lstm_step),
            torch.gru: partial(self._recurrent, gru_step),
            torch.rnn_tanh: partial(self._recurrent, lambda new, old, _: ((new + old).tanh(),)),
        }

    def catching(self, weights: list[Tensor]) -> "Layers":
        """The `weights` stand for the parameters inside `vmap`."""
        self._weights, self._places = weights, {id(each): place for place, each in enumerate(weights)}
        return self

    def __torch_function__(self, function: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        caught = None
        if function in self._known and torch.is_grad_enabled():
            caught = self._known[function](*args, **kwargs or {})
        return function(*args, **kwargs or {}) if caught is None else caught

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        if weight.ndim != 2 or not self._trains(weight, bias):
            return None
        return self._on_all_rows(lambda rows: self._applied(rows, weight, bias), input)

    def _convolution(
        self,
        convolve: Callable[..., Tensor],
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        kernel = weight.shape[2:]
        if padding == "same" and all(side % 2 for side in kernel):
            padding = [gap * (side // 2) for gap, side in zip(_each(dilation, kernel), kernel, strict=True)]
        if (
            isinstance(padding, str)
            or groups > 1
            or input.ndim != weight.ndim
            or not self._trains(weight, bias)
        ):
            return None
        options = [_each(option, kernel) for option in (stride, padding, dilation)]

        def apply(rows: Tensor) -> Tensor:
            images = rows.flatten(0, 1)
            outputs = convolve(images, self._plain(weight), self._plain(bias), *options)
            self._note(outputs, rows, weight, bias, partial(_patches, images.detach(), kernel, *options))
            return outputs.unflatten(0, rows.shape[:2])

        return self._on_all_rows(apply, input)

    def _embedding(
        self, input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
    ) -> Tensor | None:
        if not self._trains(weight) or options.get("max_norm") or options.get("scale_grad_by_freq"):
            return None

        def apply(rows: Tensor) -> Tensor:
            tokens = rows.reshape(len(rows), -1).to(torch.long, copy=True)
            outputs = self._plain(weight).index_select(0, tokens.flatten())
            learns = tokens[..., None] != (-1 if padding_idx is None else padding_idx % len(weight))

            def of_table(gradient: Tensor) -> Lookup:
                return Lookup(gradient.unflatten(0, tokens.shape) * learns, tokens, len(weight))

            self.calls.append((get_gradient_edge(outputs), {self._places[id(weight)]: of_table}))
            return outputs.view(*rows.shape, -1)

        return self._on_all_rows(apply, input)

    def _group_norm(
        self, input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Tensor:
        """`vmap` itself cannot take it with the channels last."""

        def apply(rows: Tensor) -> Tensor:
            return functional.group_norm(rows.flatten(0, 1), num_groups, eps=eps).view_as(rows)

        signal, shape = self._on_all_rows(apply, input), (-1, *[1] * (input.ndim - 2))
        signal = signal if weight is None else signal * weight.view(shape)
        return signal if bias is None else signal + bias.view(shape)

    def _recurrent(self, step: Callable, input: Tensor, state: Any, weights: Any, *options: Any) -> Any:
        """Of any depth and in either direction, if it has biases and no projection."""
        if not isinstance(weights, list):  # The sequences are packed.
            return None
        biased, depth, dropout, training, both_ways, batch_first = options
        ways, states, last = 1 + both_ways, [state] if isinstance(state, Tensor) else state, []
        if not biased or len(weights) != 4 * depth * ways or not self._trains(*weights):
            return None
        signal = input if batch_first else input.transpose(0, 1)
        for level in range(depth):
            signal, outputs = functional.dropout(signal, dropout, training and level > 0), []
            for place in range(level * ways, (level + 1) * ways):
                backwards = [1] * (place % ways)
                layer = partial(self._unrolled, step, weights[4 * place :][:4])
                output, *after = self._on_all_rows(layer, signal.flip(backwards), *(s[place] for s in states))
                outputs.append(output.flip(backwards))
                last.append(after)
            signal = torch.cat(outputs, -1)
        return signal if batch_first else signal.transpose(0, 1), *map(torch.stack, zip(*last, strict=True))

    def _unrolled(self, step: Callable, weights: list[Tensor], rows: Tensor, *state: Tensor) -> Any:
        """One layer, on (rows, views, time, features). Only the state goes step by step."""
        news, from_hidden = self._applied(rows, *weights[::2]), [*map(self._plain, weights[1::2])]
        olds, history = torch.zeros_like(news, requires_grad=True), [state]
        for new, old in zip(news.unbind(2), olds.unbind(2), strict=True):
            history.append(step(new, old + functional.linear(history[-1][0], *from_hidden), *history[-1]))
        hidden = torch.stack([each[0] for each in history], 2)
        self._note(olds, hidden[:, :, :-1], weights[1], weights[3])
        return hidden[:, :, 1:], *history[-1]

    def _applied(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        outputs = functional.linear(rows.flatten(0, -2), self._plain(weight), self._plain(bias))
        self._note(outputs, rows, weight, bias)
        return outputs.view(*rows.shape[:-1], -1)

    def _note(
        self,
        outputs: Tensor,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        patches: Callable[[], Tensor] | None = None,
    ) -> None:
        """A linear layer has read the `rows`, or a convolution has read their `patches`."""
        width, *kernel = weight.shape

        def by_place(gradient: Tensor) -> Tensor:
            return (gradient.movedim(1, -1) if patches else gradient).reshape(len(rows), -1, width)

        def of_weight(gradient: Tensor) -> Outer:
            inputs = (patches() if patches else rows.detach()).reshape(len(rows), -1, prod(kernel))
            return Outer(by_place(gradient), inputs)

        weights: dict[int, FromOutputs] = {self._places[id(weight)]: of_weight}
        if bias is not None:
            weights[self._places[id(bias)]] = lambda gradient: Dense(by_place(gradient).sum(1))
        self.calls.append((get_gradient_edge(outputs), weights))
        self.inputs.append((rows, rows._version))

    def _trains(self, *weights: Tensor | None) -> bool:
        return all(each is None or id(each) in self._places for each in weights)

    def _plain(self, weight: Any) -> Any:
        return None if weight is None else self._shared[self._places[id(weight)]]

    def _on_all_rows(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        # A weight goes along, so that even a tensor that is the same for all rows gets an axis of rows.
        return _AllRows.apply(function, self._weights[0], *tensors)


class _AllRows(torch.autograd.Function):
    """From inside `vmap`, calls a function with the tensors of all rows, which are on the first axis."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def setup_context(*arguments: Any) -> None:
        """Autograd sees the function's own operations."""

    @staticmethod
    def vmap(info: Any, axes: Any, function: Callable[..., Any], _: Tensor, *tensors: Tensor) -> Any:
        rows = (
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[2:], strict=True)
        )
        return function(*rows), 0


def _each(option: int | Sequence[int], kernel: Sequence[int]) -> list[int]:
    """A convolution's option for each axis."""
    values = [option] if isinstance(option, int) else list(option)
    return values * (len(kernel) // len(values))


def _patches(
    images: Tensor, kernel: Sequence[int], stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """What each place of a convolution reads, with the channels last: several times faster than `unfold`."""
    if any(padding):
        images = functional.pad(images, [each for each in reversed(padding) for _ in range(2)])
    for axis, (side, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 2):
        images = images.unfold(axis, gap * (side - 1) + 1, step)[..., ::gap]
    patches, places = images.movedim(1, -1), [*range(1, 1 + len(kernel))]
    if images.shape[1] >= FEW_CHANNELS:
        return patches
    # A copy is quick only along a long axis.
    last = [*range(-len(kernel), 0)]
    return patches.movedim(places, last).contiguous().movedim(last, places)
