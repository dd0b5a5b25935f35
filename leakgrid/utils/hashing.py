"""Deal rows out by their content, so that no row's lot depends on which other rows there are.

Dealing by place would not do for a privacy guarantee: removing one row moves every row after it.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor

from leakgrid.utils.seeds import derive


def row_hashes(rows: Tensor | np.ndarray, seed: int, role: str) -> Tensor:
    """A whole number for each row that looks random, and is the same for equal rows."""
    values = rows.numpy(force=True) if isinstance(rows, Tensor) else rows
    key = derive(seed, role).to_bytes(7)
    digests = (hashlib.blake2b(row.tobytes(), digest_size=7, key=key).digest() for row in values)
    return torch.tensor([int.from_bytes(digest) for digest in digests], dtype=torch.long)
