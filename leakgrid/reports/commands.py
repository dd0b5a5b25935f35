"""The command behind a run: kept without secrets, and varied to advise the next one."""

import re
import shlex
from collections.abc import Mapping, Sequence

from leakgrid.reports.results import Results


def without_addresses(arguments: Sequence[str]) -> tuple[str, ...]:
    """Any part of an address may be a secret.

    >>> without_addresses(["audit", "https://me:secret@host/v1", "--base=http://host/key"])
    ('audit', 'URL', '--base=URL')
    """
    return tuple(re.sub(r"(?is)\b[a-z][a-z0-9+]*://.*", "URL", argument) for argument in arguments)


def without_option(arguments: Sequence[str], flag: str) -> list[str]:
    """
    >>> without_option(["run", "--out", "a", "--out=b", "grid.toml"], "--out")
    ['run', 'grid.toml']
    """
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if flag not in (before, word.partition("=")[0])]


def again(results: Results, options: Sequence[tuple[str, str]] = (), drop: str = "") -> str:
    """The same command, with those options added. A run from Python has none, so it gets the keywords."""
    if not results.command:
        keywords = ", ".join(
            dict.fromkeys(_KEYWORDS.get(flag, flag[2:].replace("-", "_")) for flag, _ in options)
        )
        return "the same call in Python" + f", with {keywords}" * bool(options)
    words = without_option(results.command, drop) if drop else list(results.command)
    if words[0] == "check":  # It takes only a new folder.
        words = without_option(words, "--out")
    return shlex.join(["leakgrid", *words, *(word for option in options for word in option)])


_KEYWORDS: Mapping[str, str] = {"--attack": "attacks", "--group": "groups"}
