"""Members' values that a model holds apart from their rows, as a vocabulary or a list of quantiles does.

No step is known by its class. Each column is looked up among all the words and numbers in the model, which
holds its members if that tells their values from the non-members'.
"""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats

from leakgrid.models.adapters.onnx_graph import graph_of, values_in_graph
from leakgrid.models.inspection.columns import xgboost_categories
from leakgrid.models.inspection.contents import attributes, objects_in
from leakgrid.models.inspection.stored_rows import transformed
from leakgrid.readers.candidates import Candidates, are_images
from leakgrid.readers.examples import as_array
from leakgrid.readers.groups import label_cells
from leakgrid.readers.names import as_text

FEWEST_OWN = 20
"""Values that only members have. The rare ones among a few dozen categories are fewer."""
RATIO, CHANCE = 1.5, 1e-3
"""How much likelier a member's value must be in the model than a non-member's, and how surely."""
FEWEST_NUMBERS, LEAST_SHARE = 32, 0.05
"""The edges of a few bins are data values too."""
MOST_CELLS = 2**24
"""Of an array with more, evenly spaced columns are looked up. Of a model's, the smallest arrays are read."""
HASHES = ("md5", "sha1", "sha256", "sha512", "sha3_256", "blake2b", "blake2s")
DIGITS = 8
"""Of a hash, which may have been cut short."""
IDENTIFIER = re.compile(r"\w@\w|\d{7}")
WORD = re.compile(r"[^\W_]+")


def stored_values(model: Any, all_rows: Candidates) -> str | None:
    parts = list(objects_in(model))
    contents, members = Contents(parts), all_rows.members
    # With no more non-members than members, a value that is rare on one side is rare on the other.
    others = np.random.default_rng(0).permutation(np.flatnonzero(~members))[: members.sum()]
    for name, cells in _columns(parts, all_rows):
        ours, theirs = cells[members], _with_unseen(cells[members], cells.iloc[others])
        ours, theirs = _plain(ours).dropna(), _plain(theirs).dropna()
        listed = contents.members_among(ours, theirs) or contents.identifiers_among(ours, theirs)
        if count := listed or contents.rescaled(ours):
            return f"it lists {count:,} of their values of {name}"
        if count := contents.quantiles_of(ours):
            return f"it has {count:,} quantiles of {name}, which are all but their values"
    return None


class Contents:
    """The words and numbers in the parts of a model."""

    def __init__(self, parts: list[Any]) -> None:
        # A booster's thresholds are data values, but it is judged by its leaves and its answers.
        edges = {id(each) for part in parts for each in attributes(part).get("bin_thresholds_", ())}
        found = [values for part in parts if id(part) not in edges for values in _values(part)]
        texts = (text for values in found if values.dtype == object for text in values)
        self._words = {form for text in texts for form in _forms(text)}
        self._hashes = {word[:DIGITS] for word in self._words if re.fullmatch(f"[0-9a-f]{{{DIGITS},}}", word)}
        arrays = sorted((values for values in found if values.dtype != object and values.size), key=np.size)
        arrays = arrays[: np.cumsum([values.size for values in arrays]).searchsorted(MOST_CELLS)]
        self._numbers = np.unique(np.concatenate([np.empty(0), *(_rounded(a.ravel()) for a in arrays)]))
        long = [side for a in arrays if a.ndim < 3 for side in (np.atleast_2d(a), np.atleast_2d(a).T)]
        self._fractions = [side for side in long if side.dtype.kind == "f"]
        long = [side for side in long if side.shape[1] >= 2 * FEWEST_NUMBERS]
        lines = (side[(side[:, 1:] >= side[:, :-1]).all(1)] for side in long)
        self._sorted = [line for side in lines for line in side if line[0] < line[-1]]

    def members_among(self, *sides: pd.Series) -> int:
        """How many of the members' values of a column it lists, if they tell members from non-members."""
        if numeric := all(map(pd.api.types.is_numeric_dtype, sides)):  # Most columns are soon ruled out.
            own = np.setdiff1d(*(side.to_numpy(float) for side in sides))
            if len(own) < FEWEST_OWN or ((own % 1).any() and self._has_numbers(own).sum() < FEWEST_NUMBERS):
                return 0
        counts = [side.value_counts() for side in sides]
        found = 0 if numeric else self._listed_texts(*(_words_in(side) for side in sides))
        if found or len(counts[0]) < FEWEST_OWN:
            return found
        distinct = [side.index.astype(object) for side in counts]
        numbers = [pd.to_numeric(side, errors="coerce").to_numpy(float) for side in distinct]
        found = _significant_count(counts, [self._has_numbers(side) for side in numbers])
        if found >= max(FEWEST_NUMBERS, LEAST_SHARE * len(counts[0])):
            return found
        return 0 if numeric and (numbers[0] % 1).any() else self._listed_texts(*counts)

    def identifiers_among(self, ours: pd.Series, theirs: pd.Series) -> int:
        """Mail addresses and long numbers that only members have are no rare categories, however few."""
        if pd.api.types.is_numeric_dtype(ours):
            return 0
        own = list(filter(IDENTIFIER.search, set(map(as_text, ours)) - set(map(as_text, theirs))))
        return sum(text.casefold() in self._words for text in own) if len(own) < FEWEST_OWN else 0

    def rescaled(self, cells: pd.Series) -> int:
        """The members' count, if one list has all their values, shifted or scaled, or their logarithms."""
        lines = [side for side in self._fractions if side.shape[1] == len(cells)]
        if not lines or not _tell_apart(cells):
            return 0
        values, found = np.sort(cells.to_numpy(float)), np.sort(np.concatenate(lines))
        with np.errstate(all="ignore"):
            forms = np.stack([values, np.log(values), np.log1p(values), np.sqrt(values)])
            # Evenly spaced values, such as a running number, would match any even grid.
            forms = forms[np.abs(np.diff(forms, 2)).max(1) > 1e-9 * np.ptp(forms, axis=1)]
            fits = stats.zscore(forms, 1) @ stats.zscore(found.astype(float), 1).T / len(values)
        return len(cells) * bool((fits > 1 - 1e-10).any())

    def quantiles_of(self, cells: pd.Series) -> int:
        """The length of a list of so many quantiles that at most two members lie between one and the next."""
        lines = [line for line in self._sorted if 2 * len(line) >= len(cells)]
        if not lines or not _tell_apart(cells):
            return 0
        values = np.sort(cells.to_numpy(float))

        def fit(line: np.ndarray, step: int) -> bool:
            shares, slack = np.arange(0, len(line), step) / (len(line) - 1), 2 / min(len(line), len(values))
            low, high = (values.searchsorted(line[::step], side) / len(values) for side in ("left", "right"))  # type: ignore[call-overload]
            return bool(((low - slack <= shares) & (shares <= high + slack)).all())

        fractions = (line for line in lines if line.dtype.kind == "f" and len(line) <= len(values))
        return next((len(line) for line in fractions if fit(line, len(line) // 3) and fit(line, 1)), 0)

    def _listed_texts(self, *counts: pd.Series) -> int:
        if len(counts[0]) < FEWEST_OWN:
            return 0
        texts = [list(map(as_text, side.index)) for side in counts]
        return _significant_count(counts, [self._has_texts(side) for side in texts])

    def _has_texts(self, texts: list[str]) -> np.ndarray:
        found = np.array([text.casefold() in self._words for text in texts], bool)
        for case in (texts, map(str.lower, texts)):
            spelt = [text.encode(errors="replace") for text in case]
            found |= self._has_numbers(np.array(list(map(zlib.crc32, spelt)), float))
            for name in HASHES if self._hashes else ():
                hashed = (hashlib.new(name, text, usedforsecurity=False).hexdigest() for text in spelt)
                found |= np.array([text[:DIGITS] in self._hashes for text in hashed], bool)
        return found

    def _has_numbers(self, values: np.ndarray) -> np.ndarray:
        if not len(known := self._numbers):
            return np.zeros(len(values), bool)
        with np.errstate(over="ignore"):
            forms = _rounded(values), _rounded(values.astype(np.float32))
        return np.any([known[known.searchsorted(form).clip(max=len(known) - 1)] == form for form in forms], 0)


def _tell_apart(cells: pd.Series) -> bool:
    """Numbers of which many are one person's alone, as incomes are and ages are not."""
    alone = (cells.value_counts() == 1).sum()
    return pd.api.types.is_numeric_dtype(cells) and alone >= max(FEWEST_NUMBERS, LEAST_SHARE * len(cells))


def _significant_count(counts: Any, listed: list[np.ndarray]) -> int:
    """How many values of members alone are listed, if that tells among those of at most 1, 2, 4... rows.

    Common values are on both sides, and would hide the identifiers among them.
    """
    if listed[0].sum() < 5:
        return 0
    own = ~counts[0].index.astype(object).isin(counts[1].index.astype(object))
    for most in 2 ** np.arange(int(counts[0].max()).bit_length(), -1, -1):
        ours, theirs = (found[rows.to_numpy() <= most] for found, rows in zip(listed, counts, strict=True))
        if own[counts[0].to_numpy() <= most].sum() >= FEWEST_OWN and len(theirs):
            total, found = len(ours) + len(theirs), ours.sum() + theirs.sum()
            chance = stats.hypergeom.sf(ours.sum() - 1, total, found, len(ours))
            if chance < CHANCE and ours.mean() > RATIO * theirs.mean():
                return int((listed[0] & own).sum())
    return 0


def _columns(parts: list[Any], all_rows: Candidates) -> Iterator[tuple[str, pd.Series]]:
    """The inputs, the labels, and the inputs as each step passes them on."""
    inputs, labels = all_rows.inputs, all_rows.labels
    if are_images(inputs):
        return
    yield from _named(inputs, "the column {!r}")
    yield from _named(label_cells(labels) if labels.dtype == object else labels, "the label")
    for view in transformed(parts, inputs):
        yield from _named(view, "a column that one of its steps makes")


def _named(table: Any, name: str) -> Iterator[tuple[str, pd.Series]]:
    if isinstance(table, np.ndarray) and table.size:
        flat = table.reshape(len(table), -1)
        step = 1 if flat.dtype == object else max(ceil(flat.size / MOST_CELLS), ceil(flat.shape[1] / 4096))
        table = pd.DataFrame(flat[:, ::step], columns=range(0, flat.shape[1], step))
    for column, cells in pd.DataFrame(table).items() if isinstance(table, pd.DataFrame | pd.Series) else ():
        cells = cells.reset_index(drop=True)
        yield name.format(column), cells if cells.dtype == "category" else _plain(cells)


def _plain(cells: pd.Series) -> pd.Series:
    """Numbers, or else text."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(object).infer_objects()
    return cells if pd.api.types.is_numeric_dtype(cells) else cells.map(str, na_action="ignore")


def _with_unseen(ours: pd.Series, theirs: pd.Series) -> pd.Series:
    """Among a model's categories, a value that it never saw is a gap. Gaps beyond the members' are such."""
    usual = ours.isna().mean() * len(theirs)
    count = int(theirs.isna().sum() - usual - 3 * usual**0.5)
    if theirs.dtype != "category" or count <= 0:
        return theirs
    return pd.concat([theirs.astype(object), pd.Series(-(2**40) - np.arange(count))])


def _words_in(cells: pd.Series) -> pd.Series:
    """In how many rows each word is."""
    words = [word for cell in cells for word in set(WORD.findall(str(cell)))]
    return pd.Series(words, dtype=object).value_counts()


def _values(part: Any) -> Iterator[np.ndarray]:
    """What a part holds itself, as arrays of numbers and flat arrays of objects that are words."""
    if graph := graph_of(part):
        with suppress(Exception):  # The search for rows reports a graph that cannot be read.
            yield from (values for each in values_in_graph(graph) for values in _values(each))
    for listed in _kept_outside_python(part):
        yield from _values(listed)
    if isinstance(part, pd.DataFrame | pd.Series):
        inner = [cells for _, cells in pd.DataFrame(part).items()]
        for values in (part.index, pd.DataFrame(part).columns, *(cells.to_numpy() for cells in inner)):
            yield from () if isinstance(values, pd.RangeIndex) else _values(values)
    elif isinstance(part, pd.MultiIndex):
        yield from (values for level in part.levels for values in _values(level))
    elif isinstance(part, pd.Index | pd.api.extensions.ExtensionArray):
        yield from _values(part.to_numpy())
    elif isinstance(part, torch.Tensor):
        with suppress(RuntimeError, TypeError, ValueError):  # It may be lazy, quantized or without data.
            yield from () if part.requires_grad else _values(as_array(part))
    elif isinstance(part, np.ndarray) and part.dtype.kind in "iuf":
        yield np.asarray(part)
    elif isinstance(part, np.ndarray) and part.dtype.kind in "OUSM":
        yield from _values(pd.Series(part.ravel()).tolist())
    elif isinstance(part, dict):
        small = range(-1, 2 * len(part))  # Such values are places and counts.
        kept = [v for v in part.values() if not (isinstance(v, int | np.integer) and int(v) in small)]
        yield from _values([*part, *kept])
    elif isinstance(part, list | tuple | set | frozenset):
        yield np.array([v for v in part if isinstance(v, str | bytes | date)], object)
        yield np.array([v for v in part if isinstance(v, float | np.number) or _is_short(v)], float)


def _kept_outside_python(part: Any) -> list[Any]:
    """The categories of a booster."""
    if hasattr(type(part), "dump_model") and "pandas_categorical" in attributes(part):  # LightGBM
        return [about["values"] for about in part.dump_model(1)["feature_infos"].values()]
    return list(xgboost_categories(part).values()) if hasattr(type(part), "get_categories") else []


def _forms(value: Any) -> Iterator[str]:
    """Whole, word by word, item by item, and without a column's name before it, as in town_New York."""
    text = as_text(value).casefold()
    yield from (text, *WORD.findall(text), *re.findall(r'"([^"]+)"', text))
    yield from map(str.strip, re.split(r"[,;|\t\n]", text))
    yield from (text[mark.end() :] for mark in re.finditer("[_=]", text[:100]))
    if isinstance(value, bytes):
        yield value[:DIGITS].hex()


def _rounded(values: np.ndarray) -> np.ndarray:
    """To 12 digits or so, since a quantile is computed. Whole numbers stay as they are."""
    fractions, powers = np.frexp(values := values.astype(np.float64))
    return np.where(values == values.round(), values, np.ldexp((fractions * 2**36).round(), powers - 36))


def _is_short(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() <= 64
