"""The errors that a user can cause, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause, and is shown without a traceback."""


class BudgetExceeded(RuntimeError):
    """An attack asked for more queries than it was given."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """The nearest valid names, or all of them when none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(word.lower(), names):
        return f"nearest: {', '.join(nearest)}"
    return f"valid: {', '.join(names)}" if names else "it takes none"
