"""A user's CSV or Parquet table as the data of a grid."""

import logging
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.data import DataKind
from leakgrid.data.own import GIVE_PUBLIC, Encoded, OwnSource
from leakgrid.readers.encoding import Rule, Scale, encode_by, holds_numbers, rule_of
from leakgrid.readers.examples import Examples, Inputs, ReadOptions, select
from leakgrid.readers.names import (
    as_text,
    column_key,
    find,
    label_key,
    quoted,
)
from leakgrid.readers.persons import identifiers
from leakgrid.utils.errors import InputError

LEAST_SPAN, LEAST_VARIATION = 0.25, 0.05
"""A column is faint if its range is smaller, or its deviation as a share of its mean."""
MOST_FAINT = 0.25

log = logging.getLogger(__name__)


class TableFile(OwnSource):
    """Your own CSV or Parquet table. Numbers are standardised, and other columns become one-hot."""

    name: ClassVar[str] = "table"
    kind: ClassVar[DataKind] = "table"
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".parquet")

    label_column: str = Field("label", description="The column that holds the class.")
    columns: tuple[str, ...] | None = Field(None, exclude=True, description="For a file with no header.")
    scale: bool = Field(True, description="False leaves numbers as they are.")
    person: str | None = Field(None, description="The column that says whose each row is. It is no input.")
    ranges: dict[str, tuple[float, float]] = Field(
        {},
        exclude=True,
        description="For columns of numbers, the usual least and greatest: { age = [18, 90] }.",
    )
    categories: dict[str, tuple[str | int, ...]] = Field(
        {}, exclude=True, description='For other columns, the values to tell apart: { sex = ["f", "m"] }.'
    )

    @classmethod
    def sweeps(cls, key: str) -> bool:
        return key not in ("ranges", "categories")

    def __hash__(self) -> int:
        return hash(self.path)

    def reading(self) -> ReadOptions:
        texts = set(map(column_key, self.categories))
        return ReadOptions(
            self.label_column, self.columns, is_text=lambda c: column_key(str(c)) in texts, person=self.person
        )

    def read(self, path: Path) -> Examples:
        examples = super().read(path)
        if not isinstance(table := examples.inputs, pd.DataFrame):
            raise InputError(f"{path.name} is not a CSV or Parquet table")
        if self.person:
            if (place := find([self.person], list(table.columns), column_key)[0]) < 0 or table.shape[1] == 1:
                raise InputError(f"{path.name} needs a column each for its people, its labels and an input")
            table = table.drop(columns=table.columns[place])
        for column, cells in table.items():
            if len(given := cells.dropna()) and pd.api.types.is_list_like(given.iloc[0]):
                raise InputError(
                    f"{path.name}, column {column!r}: a cell holds several values; give each a column"
                )
        # Or one gap would make words of a column of flags, and so change every row.
        flags = [name for name, cells in table.items() if pd.api.types.infer_dtype(cells) == "boolean"]
        return replace(examples, inputs=table.astype(dict.fromkeys(flags, "boolean")))

    def hashes(self, inputs: Inputs) -> Tensor:
        codes = [_cell_codes(cells) for _, cells in pd.DataFrame(inputs).items()]
        return super().hashes(np.column_stack(codes))

    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        table = pd.DataFrame(inputs)
        if named := identifiers(table):
            log.warning(
                "%s: %s differs in nearly every row, as an identifier does. A model would learn its rows by "
                "it, and it hides repeated rows. If it is no real feature, remove it from the file.",
                self.path.name,
                quoted(named),
            )
        given = self._given_rules(table)
        rules = {name: given.get(name) or rule_of(cells.iloc[known]) for name, cells in table.items()}
        if self.under_guarantee and (words := [name for name, rule in rules.items() if rule == []]):
            raise InputError(
                f"{self.path.name}: a defense with a guarantee cannot take the categories of {quoted(words)} "
                f'from private rows; list them, as in categories = {{ "{words[0]}" = ["a", "b"] }}, '
                f"or {GIVE_PUBLIC}"
            )
        advice = f"give their `ranges`, as in ranges = {{ age = [18, 90] }}, or {GIVE_PUBLIC}"
        return encode_columns(self, table, list(rules.values()), self.scale, advice)

    def _given_rules(self, table: pd.DataFrame) -> dict[Any, Rule]:
        given: dict[str, Rule] = {}
        for name, (low, high) in self.ranges.items():
            if low >= high or not holds_numbers(select(table, [name], self.path.name)[name]):
                raise InputError(
                    f"ranges: {name!r} needs a column of numbers, and its least before its greatest"
                )
            given[name] = Scale((low + high) / 2, (high - low) / 4)
        for name, values in self.categories.items():
            if not values or name in given:
                raise InputError(f"categories: {name!r} needs some values, and no range")
            given[name] = sorted(set(map(as_text, values)))
        select(table, list(given), self.path.name)  # Names any that is missing.
        places = find(given, list(table.columns), column_key)
        return dict(zip(table.columns[places], given.values(), strict=True))


def _cell_codes(cells: pd.Series) -> np.ndarray:
    """A number for each cell that depends on its value alone, and not on how the file spells or types it."""
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_bool_dtype(cells):
        with np.errstate(over="ignore"):
            return np.nan_to_num(cells.to_numpy(np.float32, na_value=np.nan), nan=-np.pi).astype(float) + 0.0
    codes, distinct = pd.factorize(cells)
    return np.array([*(zlib.crc32(label_key(as_text(value)).encode()) for value in distinct), -1.0])[codes]


def encode_columns(
    source: OwnSource, table: pd.DataFrame, rules: list[Rule], scale: bool, advice: str
) -> Encoded:
    """The table's features by these rules. `advice` says how to give scales that are lacking."""
    blocks = encode_by(table, rules, scale)
    columns = list(zip(table, rules, blocks, strict=True))
    if source.under_guarantee and scale:
        # A model that cannot see its inputs would make the guarantee look dear, and the attacks weak.
        varying = [(name, rule, block) for name, rule, block in columns if np.ptp(block)]
        faint = [name for name, rule, block in varying if rule is None and _is_faint(block)]
        fault = (
            f"{source.path.name}: a network can hardly learn from the columns {quoted(faint)} unscaled, "
            f"and a defense with a guarantee cannot take scales from private rows; {advice}"
        )
        if len(faint) > MOST_FAINT * len(varying):
            raise InputError(fault)
        if faint:
            log.warning("%s", fault)
    sources = [name for name, _, block in columns for _ in block.T]
    return Encoded(torch.from_numpy(np.hstack(blocks)), sources, rules)


def _is_faint(values: np.ndarray) -> bool:
    return np.ptp(values) < LEAST_SPAN or values.std() < LEAST_VARIATION * abs(values.mean())
