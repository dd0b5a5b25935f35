"""GAMIN's networks, stacked: tensors are (stack, batch, ...), and each member has its own weights.

A network's weights are one (stack, count) matrix, so an optimizer step, a cast or a checkpoint is one kernel.
"""

from abc import ABC, abstractmethod
from math import ceil, prod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

NOISE = 10
KERNEL = 3
ALIGNMENT = 8
"""Tensor cores want each matrix to start at a multiple of this."""

Layer = tuple[Tensor, Tensor]
"""A weight (stack, inputs, outputs) and a bias (stack, 1, outputs)."""


class Network(ABC):
    def __init__(
        self, shape: tuple[int, ...], classes: int, stack: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.shape, self.classes, self.dtype = shape, classes, dtype
        self._shapes = [(rows, outputs) for inputs, outputs in self.sizes() for rows in (inputs, 1)]
        self._lengths = [n for shape in self._shapes for n in (prod(shape), -prod(shape) % ALIGNMENT)]
        self.weights = torch.zeros(stack, sum(self._lengths), device=device)
        self.initialise(self.layers(self.weights))
        self.weights.requires_grad_()

    def initialise(self, layers: list[Layer]) -> None:
        for weight, bias in layers:
            for tensor in (weight, bias):
                tensor.uniform_(-(weight.shape[1] ** -0.5), weight.shape[1] ** -0.5)

    def layers(self, weights: Tensor) -> list[Layer]:
        pieces = weights.split(self._lengths, 1)[::2]
        tensors = [piece.unflatten(1, shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    def __call__(self, inputs: Tensor, weights: Tensor | None = None, training: bool = False) -> Tensor:
        """With its own weights, or with others such as a checkpoint's."""
        layers = self.layers((self.weights if weights is None else weights).to(self.dtype))
        return self.forward(inputs, layers, training).float()

    @abstractmethod
    def sizes(self) -> list[tuple[int, int]]:
        """Each layer's numbers of inputs and outputs."""

    @abstractmethod
    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor: ...


def dense(inputs: Tensor, layer: Layer) -> Tensor:
    return torch.baddbmm(layer[1], inputs, layer[0])


def dropout(hidden: Tensor, training: bool) -> Tensor:
    """At the paper's rate of a half. A CPU draws random numbers slowly, so there each serves eight values."""
    if not training or hidden.is_cuda:
        return functional.dropout(hidden, 0.5, training)
    bits = torch.empty(hidden.numel() // 8, dtype=torch.long).random_().view(torch.uint8)
    return hidden * (bits & 2).view(hidden.shape)


def convolve_and_pool(images: Tensor, layer: Layer) -> Tensor:
    """A 3x3 convolution, ReLU and 2x2 max pooling of (stack, batch, height, width, channels).

    The bias and the ReLU commute with the pooling, so they come after it, on a quarter of the values.
    """
    (weight, bias), (stack, batch, height, width, channels) = layer, images.shape
    if channels <= 3:  # Grouped convolutions are slow with so few channels.
        rows, columns = height - KERNEL + 1, width - KERNEL + 1
        shifts = [images[:, :, y : y + rows, x : x + columns] for y in range(KERNEL) for x in range(KERNEL)]
        maps = torch.cat(shifts, -1).flatten(1, 3) @ weight
        pooled = functional.max_pool2d(maps.view(stack * batch, rows, columns, -1).permute(0, 3, 1, 2), 2)
        pooled = pooled.permute(0, 2, 3, 1).unflatten(0, (stack, batch))
    else:
        grouped = images.permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)
        kernels = weight.mT.reshape(-1, KERNEL, KERNEL, channels).permute(0, 3, 1, 2)
        pooled = functional.max_pool2d(functional.conv2d(grouped, kernels, groups=stack), 2)
        pooled = pooled.unflatten(1, (stack, -1)).permute(1, 0, 3, 4, 2)
    return (pooled + bias[:, None, None]).relu()


def pooled_side(side: int, times: int) -> int:
    return side if times == 0 else pooled_side((side - KERNEL + 1) // 2, times - 1)


def seen_side(side: int, times: int) -> int:
    """How much of a side reaches the output: pooling drops odd edges, which then need not be computed."""
    return (pooled_side(side, times) + KERNEL - 1) * 2**times - (KERNEL - 1)


class PaperNetwork(Network):
    """It starts as Keras starts a network, with Glorot's weights and no biases."""

    CONVOLUTIONS: ClassVar[range]
    """Their places among the layers."""

    def initialise(self, layers: list[Layer]) -> None:
        for place, (weight, _) in enumerate(layers):
            fan_in, fan_out = weight.shape[1:]
            fan_out *= KERNEL**2 if place in self.CONVOLUTIONS else 1
            bound = (6 / (fan_in + fan_out)) ** 0.5
            weight.uniform_(-bound, bound)


class PaperSurrogate(PaperNetwork):
    """Table 4 of the paper: images to logits."""

    SMALLEST_SIDE, CONVOLUTIONS = 10, range(2)

    def sizes(self) -> list[tuple[int, int]]:
        features = 64 * prod(pooled_side(side, 2) for side in self.shape[1:])
        convolutions = [(KERNEL**2 * self.shape[0], 32), (KERNEL**2 * 32, 64)]
        return [*convolutions, (features, 128), (128, 32), (32, self.classes)]

    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor:
        height, width = (seen_side(side, 2) for side in inputs.shape[-2:])
        hidden = inputs[..., :height, :width].to(self.dtype).movedim(2, -1)
        hidden = convolve_and_pool(convolve_and_pool(hidden, layers[0]), layers[1]).flatten(2)
        for layer in layers[2:4]:
            hidden = dropout(dense(hidden, layer).relu(), training)
        return dense(hidden, layers[4])


class PaperGenerator(PaperNetwork):
    """Table 6 of the paper: noise to images. Each member draws one class, so labels give only the shape."""

    CANVAS, CONVOLUTIONS = seen_side(28, 3), range(1, 4)

    def sizes(self) -> list[tuple[int, int]]:
        convolutions = [(KERNEL**2, 128), (KERNEL**2 * 128, 128), (KERNEL**2 * 128, 64)]
        return [(NOISE, self.CANVAS**2), *convolutions, (64, prod(self.shape))]

    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor:
        noise = torch.randn(*inputs.shape, NOISE, device=inputs.device, dtype=self.dtype)
        hidden = dense(noise, layers[0]).unflatten(2, (self.CANVAS, self.CANVAS, 1))
        for layer in layers[1:3]:
            hidden = dropout(convolve_and_pool(hidden, layer), training)
        hidden = convolve_and_pool(hidden, layers[3]).flatten(2)
        return dense(hidden, layers[4]).float().tanh().unflatten(2, self.shape)


class DenseSurrogate(Network):
    """One hidden layer: images to logits."""

    def sizes(self) -> list[tuple[int, int]]:
        return [(prod(self.shape), 256), (256, self.classes)]

    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor:
        return dense(dense(inputs.flatten(2).to(self.dtype), layers[0]).relu(), layers[1])


class PatchSurrogate(Network):
    """One wide, strided convolution and one hidden layer. Large images are shrunk first."""

    PATCH, STRIDE, FILTERS, LARGEST_SIDE = 7, 4, 32, 40

    def sizes(self) -> list[tuple[int, int]]:
        features = self.FILTERS * prod(ceil(side / self.STRIDE) for side in self.small_shape[1:])
        return [(self.PATCH**2 * self.shape[0], self.FILTERS), (features, 128), (128, self.classes)]

    @property
    def small_shape(self) -> tuple[int, ...]:
        """Of the images as it sees them."""
        block = ceil(max(self.shape[1:]) / self.LARGEST_SIDE)
        return self.shape[0], *(ceil(side / block) for side in self.shape[1:])

    def shrink(self, images: Tensor) -> Tensor:
        if (block := ceil(max(images.shape[3:]) / self.LARGEST_SIDE)) == 1:
            return images
        small = functional.avg_pool2d(images.flatten(0, 1), block, ceil_mode=True)
        return small.unflatten(0, images.shape[:2])

    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor:
        images = self.shrink(inputs)
        # The ground, whatever its colour, is brought near 0. A little is left, since it may tell the class.
        images = (images - 0.9 * images.mean((3, 4), keepdim=True)).to(self.dtype)
        patches = functional.pad(images, [self.PATCH // 2] * 4)
        patches = patches.unfold(3, self.PATCH, self.STRIDE).unfold(4, self.PATCH, self.STRIDE)
        hidden = dense(patches.movedim(2, 4).flatten(4).flatten(1, 3), layers[0]).relu()
        return dense(dense(hidden.view(*images.shape[:2], -1), layers[1]).relu(), layers[2])


class ConditionalGenerator(Network):
    """One hidden layer: noise and the wanted class to an image."""

    def sizes(self) -> list[tuple[int, int]]:
        return [(NOISE + self.classes, 256), (256, prod(self.shape))]

    def blank(self) -> None:
        """Start from grey, so that no random pattern is left in the pictures."""
        for tensor in self.layers(self.weights.detach())[-1]:
            tensor.zero_()

    def forward(self, inputs: Tensor, layers: list[Layer], training: bool) -> Tensor:
        noise = torch.randn(*inputs.shape, NOISE, device=inputs.device, dtype=self.dtype)
        # Scaled so that the class weighs as much as the noise does.
        codes = NOISE**0.5 * functional.one_hot(inputs, self.classes).to(self.dtype)
        hidden = dense(torch.cat([noise, codes], -1), layers[0]).relu()
        return dense(hidden, layers[1]).float().tanh().unflatten(2, self.shape)
