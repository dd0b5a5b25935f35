"""Which rows each reference model is trained on."""

import torch
from torch import Tensor

from leakgrid.core.seeds import derive, generator


def random_half(rows: int, seed: int) -> Tensor:
    """A mask with exactly half of the rows set, rounding down."""
    return torch.randperm(rows, generator=generator(seed, "half")) < rows // 2


def subset(rows: int, size: int, number: int, seed: int) -> Tensor:
    """A mask of `size` rows for the reference of that number, whatever the count of references.

    References take turns through one shuffle after another, so that all rows are in about as many of them.

    >>> torch.stack([subset(6, 2, number, seed=0) for number in range(3)]).sum(0).tolist()
    [1, 1, 1, 1, 1, 1]
    """
    if abs(2 * size - rows) <= 1:
        return random_half(rows, derive(seed, number // 2)) ^ bool(number % 2)
    if 2 * size > rows:
        return ~subset(rows, rows - size, number, seed)
    turns = round(rows / size)
    places = torch.randperm(rows, generator=generator(seed, "subset", number // turns))
    return (places - number % turns * rows // turns) % rows < size


def halves(rows: int, count: int, seed: int, pinned: int = 0) -> Tensor:
    """That many masks, in complementary pairs, so that every row but the last `pinned` is in half of them."""
    masks = torch.stack([subset(rows, rows // 2, number, seed) for number in range(count)])
    return masks | (torch.arange(rows) >= rows - pinned)
