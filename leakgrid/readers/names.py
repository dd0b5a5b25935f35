"""Names of classes and columns, which the same person spells differently from one file to the next."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.utils.errors import InputError

NO_VALUE = "(?i:n/?a|nan|null|<na>|-?inf|[-.?\u2013\u2014]|#n/a|#name[?]|#(?:div/0|value|ref|num|null)!)"
"""What people and spreadsheets write for want of a number."""
LETTERS = 26


def as_text(value: Any) -> str:
    """A label as text, so that 1, 1.0 and " 1" are one class."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text).strip()
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", text):  # As numpy.savetxt writes every number.
        text = str(float(text))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def label_key(label: str) -> str:
    """A label without its case, its width or a closing full stop."""
    text = unicodedata.normalize("NFKC", label).casefold().rstrip(". ")
    return {"true": "1", "false": "0"}.get(text, text)


def column_key(column: str) -> str:
    """A column's name without its case and punctuation, which exporters rewrite."""
    return re.sub(r"[\W_]", "", column.casefold()) or column


def find(names: Iterable[Any], among: Sequence[Any], key: Callable[[str], str] = label_key) -> np.ndarray:
    """Each name's place, or -1. A loose match must be the only one: "a" and "A" may differ."""
    exact, near = {}, defaultdict(list)
    for place, known in enumerate(map(as_text, among)):
        exact[known] = place
        near[key(known)].append(place)
    only = {spelling: places[0] for spelling, places in near.items() if len(places) == 1}
    return np.array([exact.get(name, only.get(key(name), -1)) for name in map(as_text, names)], np.int64)


def without_affix(headings: Sequence[Any], classes: Sequence[str]) -> dict[Any, str]:
    """The class of each heading, where all of `classes` are headed in one pattern, such as prob_0 or X0.

    >>> without_affix(["id", "p_cat", "p_dog", "p_fox"], ["cat", "dog"])
    {'p_cat': 'cat', 'p_dog': 'dog', 'p_fox': 'fox'}
    """
    if len(classes) < 2 or (find(classes, headings) >= 0).all():
        return {}
    readings = {}
    for heading in map(str, headings):
        if around := re.fullmatch(f"(.*){re.escape(classes[0])}(.*)", heading, re.I):
            pattern = f"{re.escape(around[1])}(.+){re.escape(around[2])}"
            named = {other: match[1] for other in headings if (match := re.fullmatch(pattern, str(other)))}
            if (find(classes, list(named.values())) >= 0).all():
                readings[around[1] + around[2]] = named
    likely = [affix for affix in readings if len(readings) == 1 or re.search("prob|score|logit", affix, re.I)]
    return readings[likely[0]] if len(likely) == 1 else {}


def codes_of(labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """As `find`, for many rows of few labels."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    return find(distinct, classes)[codes]


def classes_of(*label_sets: np.ndarray) -> tuple[str, ...]:
    """The distinct labels, sorted as scikit-learn sorts them, as the first set that has them spells them."""
    classes: list[str] = []
    for labels in label_sets:
        distinct = list(dict.fromkeys(map(as_text, pd.unique(labels))))
        # Of two labels that one file keeps apart, neither is a misspelling.
        places = find(distinct, classes)
        shared = np.bincount(places + 1)[places + 1] > 1
        classes += [
            name
            for name, place, similar in zip(distinct, places, shared, strict=True)
            if place < 0 or (similar and name != classes[place])
        ]
    return tuple(sorted(classes, key=int) if are_whole(classes) else sorted(classes))


def refuse_similar_labels(classes: Sequence[str]) -> None:
    """Where only the labels define the classes, a misspelling would silently make one more."""
    first: dict[str, str] = {}
    for name in classes:
        in_alphabet = len(name) == 1 and len(classes) > LETTERS
        if not in_alphabet and (similar := first.setdefault(label_key(name), name)) != name:
            raise InputError(
                f"the labels {quoted([similar])} and {quoted([name])} may be one class or two; "
                "spell them alike, or name them further apart"
            )


def unlabelled(labels: np.ndarray) -> np.ndarray:
    """Which rows lack a label. "NA" can name a class among words, but not among numbers."""
    codes, distinct = pd.factorize(labels)
    names = [as_text(value) for value in distinct]
    gaps = {name for name in names if not name or re.fullmatch(NO_VALUE, name)}
    if not ((others := set(names) - gaps) and are_whole(map(label_key, others))):
        gaps = {name for name in gaps if name[:1] in ("", "#")}
    return np.array([*(name in gaps for name in names), True])[codes]


def are_whole(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names)


def quoted(names: Iterable[Any], most: int = 12) -> str:
    """A list that is short enough for a message."""
    listed = [repr(str(name)[:40]) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
