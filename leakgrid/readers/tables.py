"""CSV and Parquet tables, as people and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from leakgrid.core.errors import InputError
from leakgrid.readers.limits import MOST_BYTES, MOST_CELLS, refuse_beyond
from leakgrid.readers.names import NO_VALUE, as_text, column_key, find, quoted

SEPARATORS = "\t;,|"
LINES_SAMPLED, CHARACTERS_SAMPLED = 1000, 2**24
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"]
THOUSANDS_MARKS = ".,' \u00a0\u202f"
NUMBER_LIKE = rf"[-+]?(\d+|\d{{1,3}}([{THOUSANDS_MARKS}]\d{{3}})+)?([.,]\d+)?([eE][-+]?\d+)?"
FORMATTED = f"[-(\u2212\u2013$€£¥ ]*{NUMBER_LIKE}[-)%$€£¥ ]*"
"""A number as a spreadsheet or a typesetter shows it."""
COMMA = r"[-+]?\d+,\d+([eE][-+]?\d+)? *"
POINT = r"[-+]?\d*\.\d+([eE][-+]?\d+)? *"
MOSTLY = 0.95
TOTALS = ("total", "totals", "grandtotal", "sum")


class MissingColumn(InputError):
    """A table lacks one of its key columns."""


def read_table(path: Path, keys: Sequence[str], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """The table, indexed by the row numbers that a spreadsheet shows.

    It must have the `keys` columns, which get those spellings and stay text. `columns` is the header, if
    the file has none.
    """
    try:
        if path.suffix.lower() == ".parquet":
            return tidy(_read_parquet(path, keys), keys, path.name)
        refuse_beyond(MOST_BYTES, path.stat().st_size, "bytes", path.name)
        return tidy(_read_text(path, keys, columns), keys, path.name)
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text; save it as CSV in UTF-8, or as Parquet") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path.name} cannot be read as a table: {str(error).strip()}") from None


def tidy(table: pd.DataFrame, keys: Sequence[str], name: str) -> pd.DataFrame:
    """Without the index that pandas saves, and with the key columns in their own spelling."""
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


def with_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A column of numbers with a stray word in it must not pass for a column of categories."""
    for column in table.columns[[pd.api.types.is_string_dtype(kind) for kind in table.dtypes]]:
        cells = table[column].dropna().astype(str).str.strip()
        cells = cells[~cells.isin(MISSING)]
        sample = cells[~cells.str.fullmatch(NO_VALUE)][:LINES_SAMPLED].str.normalize("NFKC")
        if (sample.str.fullmatch(FORMATTED) & sample.str.contains(r"\d")).mean() >= MOSTLY:
            cells = numbers(cells[cells != "?"], name)
        elif len(cells) and (words := cells.str.lower()).isin(["true", "false"]).all():
            cells = words == "true"
        table = table.assign(**{column: cells})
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
        raise InputError("reading Parquet needs an extra: pip install 'leakgrid[parquet]'") from None
    try:
        metadata = parquet.read_metadata(path)
        refuse_beyond(MOST_CELLS, metadata.num_rows * metadata.num_columns, "cells", path.name)
        table = pd.read_parquet(path)
    except ArrowException as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None
    levels = [level for level in table.index.names if level is not None and level not in table.columns]
    if keyed := [levels[place] for place in find(keys, levels, column_key) if place >= 0]:
        table = table.reset_index(keyed)
    # Databases export fractions as decimals, which pandas does not count as numbers.
    decimals = [column for column, cells in table.items() if pd.api.types.infer_dtype(cells) == "decimal"]
    table = table.astype(dict.fromkeys(decimals, float))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1)).dropna(how="all").infer_objects()


def _read_text(path: Path, keys: Sequence[str], columns: Sequence[str] | None) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file.readlines(CHARACTERS_SAMPLED), LINES_SAMPLED))
        separator, rows = _split(lines, path.name)
        names, skipped = _header(rows, keys, columns, path.name)
        width = max(len(names), *map(len, rows[skipped:]), 0)
        text = find(keys, names, column_key).tolist()
        figures = [cell for row in rows[skipped:] for place, cell in enumerate(row) if place not in text]
        decimal = _decimal_mark(figures, separator, path.name)
        missing = {place: [""] if place in text else MISSING for place in range(width)}
        if decimal == ",":  # Only pandas parses these, so it must know every gap among them.
            fractions = {p for row in rows[skipped:] for p, c in enumerate(row) if re.fullmatch(COMMA, c)}
            missing |= {place: [*MISSING, "?"] for place in fractions - set(text)}

        def parse(empty_rows: Sequence[int]) -> pd.DataFrame:
            file.seek(0)
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(
                    file,
                    sep=separator,
                    decimal=decimal,
                    names=range(width),
                    skiprows=[*range(skipped), *(row - 1 for row in empty_rows)],
                    dtype={place: str for place in text if place >= 0},
                    keep_default_na=False,  # "None" and "NA" are fine names for a class.
                    na_values=missing,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                )
            for place in cells.columns[[pd.api.types.is_string_dtype(kind) for kind in cells.dtypes]]:
                cells[place] = cells[place].mask(cells[place].astype(str).str.isspace())
            return cells

        table = parse([])
        table = table.set_axis(table.index + skipped + 1)
        if (empty := table.isna().all(axis=1)).any():
            # An empty row has turned whole numbers into floats, and spaces in it numbers into text.
            places = table.index
            del table
            table = parse(places[empty].tolist()).set_axis(places[~empty])
    if len(table) and column_key(str(last := table[0].iloc[-1])) in TOTALS and (table[0] == last).sum() == 1:
        raise InputError(f"{path.name}, row {table.index[-1]} holds totals, not data; delete it")
    named = [place for place, column in enumerate(names) if column]
    for place in sorted(set(range(1, width)) - set(named)):
        if (row := table[place].first_valid_index()) is not None:
            raise InputError(f"{path.name}, row {row}: column {place + 1} has a value but no heading")
    return table[named].set_axis([names[place] for place in named], axis=1)


def _split(lines: list[str], name: str) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and those rows."""
    if not any(line.strip() for line in lines):
        raise InputError(f"{name} is empty")
    splits = {s: list(csv.reader(lines, delimiter=s, skipinitialspace=True)) for s in SEPARATORS}

    def regular_rows(separator: str) -> int:
        return max(Counter(len(row) for row in splits[separator] if len(row) > 1).values(), default=0)

    separator = max(SEPARATORS, key=regular_rows)
    return separator, splits[separator]


def _header(
    rows: list[list[str]], keys: Sequence[str], columns: Sequence[str] | None, name: str
) -> tuple[list[str], int]:
    """The names of the columns, and how many rows lie above the data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in reversed(filled) if count).most_common(1)
    full = [place for place, count in enumerate(filled) if usual and count > max(1, usual[0][0] / 2)]
    if not full:
        raise InputError(f"{name} holds no table: no row has two cells")
    if columns:
        width = len(rows[full[0]])
        if not filled[full[0]] <= len(columns) <= width:
            raise InputError(f"{name} has {width} columns, but {len(columns)} names were given")
        is_header = (find(columns, rows[full[0]], column_key) >= 0).all()
        return list(columns), full[0] + int(is_header)
    for place, row in enumerate(rows[: full[0] + 20]):
        if (place in full or len(keys) > 1) and (find(keys, row, column_key) >= 0).all():
            return list(map(as_text, row)), place + 1
    first = rows[full[0]]
    lacking = [key for key, place in zip(keys, find(keys, first, column_key), strict=True) if place < 0]
    raise MissingColumn(
        f"{name} has no column {quoted(lacking)}; its header, row {full[0] + 1}, reads {quoted(first)}"
    )


def _decimal_mark(cells: list[str], separator: str, name: str) -> str:
    commas = [cell for cell in cells if "," in cell and re.fullmatch(COMMA, cell)]
    points = [cell for cell in cells if "." in cell and re.fullmatch(POINT, cell)]
    # Where semicolons separate, it is the point that marks thousands.
    doubtful = points if separator == ";" else [] if points else commas
    if doubtful and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3} *", cell) for cell in doubtful):
        mark = "point" if points else "comma"
        raise InputError(
            f"{name}: the {mark} in {doubtful[0]!r} may mark decimals or thousands; save it without"
        )
    return "," if commas and not points else "."
