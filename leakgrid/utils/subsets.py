"""Which rows each reference model is trained on."""

import torch
from torch import Tensor

from leakgrid.utils.seeds import derive, generator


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


def numbered(rows: int, persons: Tensor | None) -> tuple[int, Tensor]:
    """How many people there are, and each row's place among them. Without `persons`, each row is one."""
    if persons is None:
        return rows, torch.arange(rows)
    distinct, places = persons.unique(return_inverse=True)
    return len(distinct), places


def halves(rows: int, count: int, seed: int, pinned: int = 0, persons: Tensor | None = None) -> Tensor:
    """That many masks, in complementary pairs, so that every row but the last `pinned` is in half of them."""
    people, places = numbered(rows, persons)
    masks = torch.stack([subset(people, people // 2, number, seed) for number in range(count)])
    return masks[:, places] | (torch.arange(rows) >= rows - pinned)
