"""The answers that GAMIN has paid for, kept so that each can teach many times."""

from math import prod

import torch
from torch import Tensor

MOST_PIXELS = 2**27
"""Of one member, at a byte each. Beyond that the newest rows replace the oldest."""


class ReplayBuffer:
    def __init__(
        self, members: int, rows: int, shape: tuple[int, ...], classes: int, device: torch.device
    ) -> None:
        self._capacity = min(rows, MOST_PIXELS // prod(shape))
        self._images = torch.zeros(members, self._capacity, *shape, dtype=torch.uint8, device=device)
        self._answers = torch.zeros(members, self._capacity, classes, device=device)
        self._members, self._added = torch.arange(members, device=device)[:, None], torch.tensor(0)

    @property
    def state(self) -> tuple[Tensor, ...]:
        return self._images, self._answers, self._added

    @property
    def added(self) -> int:
        return int(self._added)

    def add(self, images: Tensor, answers: Tensor) -> None:
        """Shaped (members, rows, ...), or (1, rows, ...) if all members get the same."""
        count = min(images.shape[1], self._capacity)
        places = (self.added + torch.arange(count, device=images.device)) % self._capacity
        self._images[:, places] = to_bytes(images[:, -count:])
        self._answers[:, places] = answers[:, -count:].float()
        self._added += count

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        size = (len(self._members), count)
        places = torch.randint(min(self.added, self._capacity), size, device=self._members.device)
        return self._images[self._members, places] / 127.5 - 1, self._answers[self._members, places]


def to_bytes(images: Tensor) -> Tensor:
    return images if images.dtype == torch.uint8 else (127.5 * images + 128).to(torch.uint8)
