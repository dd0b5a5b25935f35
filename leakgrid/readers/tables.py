"""CSV and Parquet tables, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from leakgrid.readers.delimited import LINES_SAMPLED, MISSING, IsText, MissingColumn, read_delimited
from leakgrid.readers.limits import MOST_BYTES, MOST_CELLS, refuse_beyond
from leakgrid.readers.names import NO_VALUE, column_key, find, quoted
from leakgrid.utils.errors import InputError

THOUSANDS_MARKS = ".,' \u00a0\u202f"
NUMBER_LIKE = rf"[-+]?(\d+|\d{{1,3}}([{THOUSANDS_MARKS}]\d{{3}})+)?([.,]\d+)?([eE][-+]?\d+)?"
FORMATTED = f"[-(\u2212\u2013$€£¥ ]*{NUMBER_LIKE}[-)%$€£¥ ]*"
"""A number as a spreadsheet or a typesetter shows it."""
MOSTLY = 0.95


def read_table(
    path: Path, keys: Sequence[str], columns: Sequence[str] | None = None, is_text: IsText = lambda _: False
) -> pd.DataFrame:
    """The table, indexed by the row numbers that a spreadsheet shows.

    It must have the `keys` columns, which get those spellings and stay text. `columns` is the header, if
    the file has none.
    """
    try:
        if path.suffix.lower() == ".parquet":
            return tidy(_read_parquet(path, keys), keys, path.name)
        refuse_beyond(MOST_BYTES, path.stat().st_size, "bytes", path.name)
        return tidy(read_delimited(path, keys, columns, is_text), keys, path.name)
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text; save it as CSV in UTF-8, or as Parquet") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path.name} cannot be read as a table: {str(error).strip()}") from None


def with_labels(
    read: Callable[[list[str]], pd.DataFrame], label: str | Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """The table and its label columns. Commas separate several, unless one column has that very name."""
    names = [label] if isinstance(label, str) else list(label or ["label"])
    try:
        return read(names), names
    except MissingColumn:
        if len(names) > 1 or "," not in names[0]:
            raise
    names = [name.strip() for name in names[0].split(",")]
    return read(names), names


def tidy(table: pd.DataFrame, keys: Sequence[str], name: str) -> pd.DataFrame:
    """Without the index that pandas saves, and with the key columns in their own spelling."""
    table = _flat(table, keys)
    table = table.loc[:, [not re.fullmatch(r"Unnamed: \d+(\.\d+)?", str(c)) for c in table.columns]]
    if table.columns.has_duplicates:
        raise InputError(f"{name} has two columns named {quoted(table.columns[table.columns.duplicated()])}")
    for key, place in zip(keys, find(keys, list(table.columns), column_key), strict=True):
        if place < 0:
            raise MissingColumn(f"{name} has no column {key!r}; its columns are {quoted(table.columns)}")
        table = table.rename(columns={table.columns[place]: key})
    if len(table) == 0:
        raise InputError(f"{name} has no rows")
    return table


def _flat(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """With one level of headings, and with the keys that pandas held as its index among the columns."""
    if isinstance(table.columns, pd.MultiIndex):
        lowest = [next((level for level in levels[::-1] if level != ""), "") for levels in table.columns]
        table = table.set_axis(lowest, axis=1)
    levels = [level for level in table.index.names if level is not None and level not in table.columns]
    keyed = [levels[place] for place in find(keys, levels, column_key) if place >= 0]
    return table.reset_index(keyed) if keyed else table


def with_numbers(table: pd.DataFrame, name: str, is_text: IsText) -> pd.DataFrame:
    """A column of numbers with a stray word in it must not pass for a column of categories."""
    table = table.copy(deep=False)
    for column in table.columns[[pd.api.types.is_string_dtype(kind) for kind in table.dtypes]]:
        cells = table[column].dropna().astype(str).str.strip()
        if is_text(column):
            table[column] = cells
            continue
        cells = cells[~cells.isin(MISSING)]
        sample = cells[~cells.str.fullmatch(NO_VALUE)][:LINES_SAMPLED].str.normalize("NFKC")
        if (sample.str.fullmatch(FORMATTED) & sample.str.contains(r"\d")).mean() >= MOSTLY:
            cells = numbers(cells[cells != "?"], name)
        elif len(words := cells[cells != "?"].str.lower()) and words.isin(["true", "false"]).all():
            cells = words == "true"
        table[column] = cells
    return table


def numbers(cells: pd.Series, name: str) -> pd.Series:
    """The column as numbers. A missing one is NaN."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    values = pd.to_numeric(cells, errors="coerce")
    wrong = cells[values.isna() & cells.notna()].astype(str)
    if len(wrong):
        # With decimal commas, one stray word keeps the whole column from being parsed.
        words = wrong[~(wrong.str.fullmatch(NUMBER_LIKE) & wrong.str.contains(r"\d"))]
        row, cell = next((words if len(words) else wrong).items())
        advice = "" if len(words) else "; use one decimal mark throughout, and no mark between thousands"
        if len(words) and re.fullmatch(FORMATTED, cell) and re.search(r"\d", cell):
            advice = "; save numbers plain, as in -1234.5"
        raise InputError(
            f"{name}, row {row}, column {cells.name!r}: {quoted([cell])} is not a number{advice}"
        )
    return values


def _read_parquet(path: Path, keys: Sequence[str]) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(
            "reading Parquet needs an extra: pip install '.[parquet]' in leakgrid's clone"
        ) from None
    try:
        metadata = parquet.read_metadata(path)
        refuse_beyond(MOST_CELLS, metadata.num_rows * metadata.num_columns, "cells", path.name)
        table = _flat(pd.read_parquet(path), keys)
    except ArrowException as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None
    # Databases export fractions as decimals, which pandas does not count as numbers.
    decimals = [column for column, cells in table.items() if pd.api.types.infer_dtype(cells) == "decimal"]
    table = table.astype(dict.fromkeys(decimals, float))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1)).dropna(how="all").infer_objects()
