"""Noise on the scores, which asking again does not average away.

Fresh noise shrinks with every repeat, and noise from a hash of the row yields to a change in its last bit.
So the noise is a smooth random function of the row: random Fourier features (Rahimi and Recht, 2007).
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from leakgrid.core.defense import Serving, ServingDefense
from leakgrid.core.model import Filter
from leakgrid.utils.seeds import generator

FOURIER_FEATURES = 256
FOLDED = 64
"""A row is folded into so many sums, which keep distances, so that a large image needs little memory."""


class OutputNoise(ServingDefense):
    """Add Gaussian noise to each score, the same for the same row. Gives no formal guarantee."""

    name = "noise"
    headline = ("sigma",)
    adds_noise = True

    sigma: float = Field(0.1, gt=0, le=100, description="The noise's standard deviation, in probability.")
    radius: float = Field(
        0.1,
        ge=1e-6,
        le=1,
        description="Rows nearer than this get much the same noise: a root mean square over their values.",
    )

    def filter_for(self, serving: Serving) -> Filter:
        return _SmoothNoise(self, serving)


class _SmoothNoise(Filter):
    capturable = True

    def __init__(self, settings: OutputNoise, serving: Serving) -> None:
        draws, spread = generator(serving.seed), serving.spread.flatten().double()

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=draws, dtype=torch.float64).to(spread.device)

        self._weights = normal(len(spread)).sign() / (spread * settings.radius * math.sqrt(len(spread)))
        self._frequencies, self._phases = normal(FOLDED, FOURIER_FEATURES), 100 * normal(FOURIER_FEATURES)
        amplitude = settings.sigma * math.sqrt(2 / FOURIER_FEATURES)
        self._amplitudes = amplitude * normal(FOURIER_FEATURES, serving.classes)

    def __call__(self, scores: Tensor, inputs: Tensor) -> Tensor:
        values = inputs.flatten(1).to(self._weights).nan_to_num(0, 0, 0) * self._weights
        folded = functional.pad(values, (0, -values.shape[1] % FOLDED)).unflatten(1, (-1, FOLDED)).sum(1)
        noise = torch.addmm(self._phases, folded, self._frequencies).cos() @ self._amplitudes
        noisy = (scores + noise.to(scores)).clamp(min=0)
        total = noisy.sum(1, keepdim=True)
        return (noisy / total).where(total != 0, 1 / scores.shape[1])
