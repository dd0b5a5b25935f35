"""The command behind a run: kept without secrets, and varied to advise the next one."""

import re
import shlex
from collections.abc import Sequence

from leakgrid.reports.results import Results

KEYWORDS = {"--attack": "attacks", "--group": "groups"}


def keyword_of(flag: str) -> str:
    """An option's name in Python and in a grid."""
    return KEYWORDS.get(flag, flag[2:].replace("-", "_"))


def without_addresses(arguments: Sequence[str]) -> tuple[str, ...]:
    """Any part of an address may be a secret.

    >>> without_addresses(["audit", "https://me:secret@host/v1", "--base=http://host/key"])
    ('audit', 'URL', '--base=URL')
    """
    return tuple(re.sub(r"(?is)\b[a-z][a-z0-9+]*://.*", "URL", argument) for argument in arguments)


def without_options(arguments: Sequence[str], *flags: str) -> list[str]:
    """
    >>> without_options(["run", "--out", "a", "--out=b", "grid.toml"], "--out")
    ['run', 'grid.toml']
    """
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if before not in flags and word.partition("=")[0] not in flags]


def again(results: Results, options: Sequence[tuple[str, str]] = (), drop: str = "") -> str:
    """The same command, with those options added. A run from Python has none, so it gets the keywords."""
    if not results.command:
        keywords = dict.fromkeys(keyword_of(flag) for flag, _ in options)
        return "the same call in Python" + f", with {', '.join(keywords)}" * bool(options)
    words = without_options(results.command, drop) if drop else list(results.command)
    if words[0] == "check":  # It takes only a new folder.
        words = without_options(words, "--out")
    return shlex.join(["leakgrid", *words, *(word for option in options for word in option)])
