"""The text and the categories that a model was fitted on, which a file cannot tell from numbers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.models.inspection.contents import objects_in
from leakgrid.readers.delimited import MISSING


@dataclass(frozen=True)
class Column:
    levels: Sequence[Any]
    """In the model's order. Empty where it does not list them."""
    categorical: bool = False
    """The model takes it in pandas' categorical type."""

    @property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def fits(self, cells: pd.Series) -> bool:
        """False if an earlier step must have made the levels, as in putting ages into bands."""
        return not self.levels or self.spelt(cells).isin(self.levels).sum() >= cells.count() / 2

    def spelt(self, cells: pd.Series) -> pd.Series:
        """With the spaces and the gaps that the model saw."""
        if not self.is_text:
            return cells
        gap = next((level for level in self.levels if level is None or level == ""), np.nan)
        spellings = dict.fromkeys(MISSING, gap)
        words = [level for level in self.levels if isinstance(level, str)]
        spellings |= {word.strip(): word for word in words} | {word: word for word in words}
        spelt = [gap if pd.isna(cell) else spellings.get(cell, cell) for cell in cells]
        return pd.Series(spelt, cells.index, object if gap is None else None)

    def flags(self, cells: pd.Series) -> pd.Series:
        """True and False with gaps, in pandas' type for them unless the model learnt them as objects."""
        if not any(isinstance(level, bool) for level in self.levels):
            return cells.astype("boolean")
        return cells.where(cells.notna(), None if None in self.levels else np.nan)

    def typed(self, cells: pd.Series) -> pd.Series:
        if not self.categorical or isinstance(cells.dtype, pd.CategoricalDtype):
            return cells
        levels = pd.Index(self.levels or sorted(cells.dropna().unique())).dropna()
        return pd.Series(pd.Categorical.from_codes(levels.get_indexer(cells), levels), cells.index)


def fitted_columns(model: Any) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for part in objects_in(model):
        if hasattr(type(part), "get_params") and hasattr(part, "feature_names_in_"):
            found = dict(_of(part, list(part.feature_names_in_))) | found
    return found


def xgboost_categories(booster: Any) -> dict[str, list[Any]]:
    """It lists them from version 3.1, with pyarrow."""
    with suppress(AttributeError, ImportError, TypeError, ValueError):
        exported = booster.get_categories(export_to_arrow=True).to_arrow()
        return {name: levels.to_pylist() for name, levels in exported if levels is not None}
    return {}


def _of(part: Any, names: list[str]) -> Iterator[tuple[str, Column]]:
    # In a pipeline, an encoder may follow an imputer, which drops the names.
    for _, step in getattr(part, "steps", [("", part)]):
        if len(known := getattr(step, "categories_", ())) == len(names):
            yield from ((name, Column(list(levels))) for name, levels in zip(names, known, strict=True))
    if getattr(part, "is_categorical_", None) is not None:  # scikit-learn's histogram boosting
        encoded = fitted_columns(vars(part))
        for name in np.array(names)[part.is_categorical_].tolist():
            yield name, Column(encoded.get(name, Column(())).levels, True)
    if hasattr(part, "get_booster") and "c" in (kinds := part.get_booster().feature_types or ()):  # XGBoost
        listed = xgboost_categories(part.get_booster())
        for name in (name for name, kind in zip(names, kinds, strict=True) if kind == "c"):
            yield name, Column(listed.get(name, ()), True)
    if known := getattr(getattr(part, "booster_", None), "pandas_categorical", ()):  # LightGBM
        places = part.booster_.params.get("categorical_column", ())
        if len(places) == len(known):
            yield from ((names[p], Column(levels, True)) for p, levels in zip(places, known, strict=True))
