"""Seeds derive from names, so that a cell's result does not depend on what else is in the grid."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive(seed: int, *roles: object) -> int:
    """An independent seed for the named role."""
    digest = hashlib.sha256(repr((seed, *roles)).encode()).digest()
    return int.from_bytes(digest[:7])


def generator(seed: int, *roles: object) -> torch.Generator:
    """A CPU generator for the named role."""
    return torch.Generator().manual_seed(derive(seed, *roles))


@contextmanager
def seeded(seed: int, *roles: object) -> Iterator[None]:
    """Seed torch's global generators, which initialisers and dropout draw from, and put them back after."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(derive(seed, *roles))
        yield
