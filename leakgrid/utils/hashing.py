"""Hashes of rows: keyed ones, whose values are stored and must never change, and quick ones for look-ups."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leakgrid.utils.seeds import derive


def keyed_digests(rows: Any, key: bytes, size: int) -> Iterator[bytes]:
    """BLAKE2b of each row of an array, or of a CSR matrix."""
    if isinstance(rows, np.ndarray):
        contents = (row.tobytes() for row in rows)
    else:
        matrix = rows.sorted_indices()
        columns, spans = matrix.indices.astype(np.int64), map(slice, matrix.indptr, matrix.indptr[1:])
        contents = (columns[span].tobytes() + matrix.data[span].tobytes() for span in spans)
    return (hashlib.blake2b(content, digest_size=size, key=key).digest() for content in contents)


def row_hashes(rows: Tensor | np.ndarray, seed: int, role: str) -> Tensor:
    """A whole number for each row that looks random, and is the same for equal rows.

    Splits are dealt by it. Dealing by place would not do for a privacy guarantee: removing one row moves
    every row after it.
    """
    values = rows.numpy(force=True) if isinstance(rows, Tensor) else rows
    digests = keyed_digests(values, derive(seed, role).to_bytes(7), 7)
    return torch.tensor([int.from_bytes(digest) for digest in digests], dtype=torch.long)


def quick_hashes(rows: Tensor | np.ndarray) -> np.ndarray:
    """A random linear sum of each row's bits: equal for equal rows, and several times faster than BLAKE2b."""
    values = np.ascontiguousarray(rows.numpy(force=True) if isinstance(rows, Tensor) else rows)
    words = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    words = words.view(f"u{min(words.itemsize, 4)}")
    return np.einsum("rw,w->r", words, _weights(words.shape[1]))


def joint_hashes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """As `quick_hashes`, for rows that are given as one array of 64-bit hashes for each column."""
    return np.asarray(sum(map(np.multiply, columns, _weights(len(columns)))))


@lru_cache(8)
def _weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)
