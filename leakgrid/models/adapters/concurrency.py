"""Several requests at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Reply = TypeVar("Reply")


def several_at_a_time(send: Callable[[Item], Reply], items: Sequence[Item], most: int) -> list[Reply]:
    """The replies in order. After a failure, what has not been sent is not."""
    pool = ThreadPoolExecutor(most)
    try:
        return list(pool.map(send, items))
    finally:
        pool.shutdown(cancel_futures=True)
