"""The randomness of private mechanisms: seeded for a benchmark, unpredictable for a real release."""

import os
import secrets
from math import prod
from typing import Literal

import numpy as np
import torch
from torch import Tensor

NoiseKind = Literal["seeded", "unpredictable"]

NOISE_SETTING = "Seeded noise repeats, and protects no one. Unset: seeded only for the built-in data sets."


def noise_kind(asked: NoiseKind | None, published: bool) -> NoiseKind:
    return asked or ("seeded" if published else "unpredictable")


class Noise:
    """Draws noise from a seed, or from the operating system's cryptographic source."""

    def __init__(self, kind: NoiseKind, seed: int, device: torch.device | str = "cpu") -> None:
        self._device = torch.device(device)
        self.seed = seed if kind == "seeded" else secrets.randbits(128)
        """For the mechanism's other draws, such as dropout."""
        self.generator = torch.Generator(self._device).manual_seed(seed) if kind == "seeded" else None

    def uniform(self, *shape: int) -> Tensor:
        """Float64 values strictly between 0 and 1."""
        if self.generator is not None:
            cells = torch.randint(2**52, shape, generator=self.generator, device=self._device)
        else:
            words = np.frombuffer(os.urandom(8 * prod(shape)), np.uint64) >> np.uint64(12)
            cells = torch.from_numpy(words.astype(np.int64)).reshape(shape).to(self._device)
        return (cells.double() + 0.5) / 2**52

    def gaussian(self, *shape: int) -> Tensor:
        """Standard normal float32 values."""
        if self.generator is not None:
            return torch.randn(shape, generator=self.generator, device=self._device)
        return torch.special.ndtri(self.uniform(*shape)).float()

    def laplace(self, *shape: int) -> Tensor:
        """Laplace float32 values of scale 1."""
        return (self.uniform(*shape).log() - self.uniform(*shape).log()).float()
