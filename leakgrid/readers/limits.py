"""The most that is read of a user's data. Each is checked before the memory is spent."""

from leakgrid.utils.errors import InputError

MOST_BYTES = 2**31
"""Of one text table, of one npz file unpacked, and of the pictures that are decoded at once."""
MOST_PIXEL_VALUES = 2**36
"""Of an image folder that a frozen backbone reads batch by batch."""
MOST_CELLS = 2**28
"""Of a table in memory."""
MOST_CLASSES = 10_000


def refuse_beyond(limit: int, count: int, unit: str, name: str) -> None:
    if count > limit:
        raise InputError(f"{name} is too large: it has {count:,} {unit}, and the limit is {limit:,}")
