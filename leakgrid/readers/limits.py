"""The most that is read of a user's data. Each is checked before the memory is spent."""

from leakgrid.utils.errors import InputError

MOST_BYTES = 2**31
"""Of one text table, of one npz file unpacked, and of one image folder decoded."""
MOST_CELLS = 2**28
"""Of a table in memory."""
MOST_CLASSES = 10_000


def refuse_beyond(limit: int, count: int, unit: str, name: str) -> None:
    if count > limit:
        raise InputError(f"{name} is too large: it has {count:,} {unit}, and the limit is {limit:,}")
