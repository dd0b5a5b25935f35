"""Delimited text as a table: its separator, its header and its decimal mark are found, and no row is lost."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from leakgrid.readers.names import as_text, column_key, find, quoted
from leakgrid.utils.errors import InputError

SEPARATORS = "\t;,|"
LINES_SAMPLED, CHARACTERS_SAMPLED, TITLE_ROWS = 1000, 2**24, 20
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"]
COMMA = r"[-+]?\d+,\d+([eE][-+]?\d+)? *"
POINT = r"[-+]?\d*\.\d+([eE][-+]?\d+)? *"
PADDED = r"0[0-9]+ *"
TOTALS = ("total", "totals", "grandtotal", "sum")

IsText = Callable[[str], bool]
"""Whether the column of that name keeps its spelling."""


class MissingColumn(InputError):
    """A table lacks one of its key columns."""


def read_delimited(
    path: Path, keys: Sequence[str], columns: Sequence[str] | None, is_text: IsText
) -> pd.DataFrame:
    """Digits with leading zeros stay text too, so that the caller can tell that they had them."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file.readlines(CHARACTERS_SAMPLED), LINES_SAMPLED))
        if not any(line.strip() for line in lines):
            raise InputError(f"{path.name} is empty")
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator, rows = sniff(lines, lambda row: _holds(row, columns or keys))
        names, skipped = _header(rows, keys, columns, path.name)
        body = [row for row in rows[skipped:] if any(map(str.strip, row))]
        if not columns and _has_row_names(names, body, separator in "\t " or lines[-1].startswith('"')):
            names = ["", *names]
        width = max(len(names), *map(len, rows[skipped:]), 0)
        keyed = find(keys, names, column_key).tolist()
        text = {*keyed, *(place for place, name in enumerate(names) if is_text(name))} - {-1}
        figures = [(place, cell) for row in body for place, cell in enumerate(row) if place not in text]
        decimal = decimal_mark([cell for _, cell in figures], separator, path.name)
        missing = {place: [""] if place in text else MISSING for place in range(width)}
        fractions = {place for place, cell in figures if "," in cell and re.fullmatch(COMMA, cell)}
        if decimal == ",":  # Only pandas parses these, so it must know every gap among them.
            missing |= {place: [*MISSING, "?"] for place in fractions}
        padded = {place for place, cell in figures if cell[:1] == "0" and re.fullmatch(PADDED, cell)}
        text |= padded - fractions

        def parse(empty_rows: Sequence[int]) -> pd.DataFrame:
            file.seek(0)
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(
                    file,
                    sep=separator,
                    decimal=decimal,
                    names=range(width),
                    skiprows=[*range(skipped), *(row - 1 for row in empty_rows)],
                    dtype=dict.fromkeys(text, str),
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
    _refuse_stray_quotes(table, [place for place in keyed if place >= 0], separator, path.name)
    if len(table) and column_key(str(last := table[0].iloc[-1])) in TOTALS and (table[0] == last).sum() == 1:
        raise InputError(f"{path.name}, row {table.index[-1]} holds totals, not data; delete it")
    named = [place for place, column in enumerate(names) if column]
    index = len(list(takewhile(lambda column: not column, names)))  # Pandas heads no level of it.
    for place in sorted(set(range(index, width)) - set(named)):
        if (row := table[place].first_valid_index()) is not None:
            raise InputError(f"{path.name}, row {row}: column {place + 1} has a value but no heading")
    return table[named].set_axis([names[place] for place in named], axis=1)


def csv_rows(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
    """As `csv.reader`, with no limit on the length of a cell."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield from csv.reader(lines, delimiter=separator, **dialect)
    finally:
        csv.field_size_limit(limit)


def sniff(
    lines: Sequence[str], is_header: Callable[[list[str]], bool], free_text: bool = False
) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and those rows.

    `free_text` is full of separators, so there the header counts first, and spaces never separate.
    """
    splits = {s: list(csv_rows(lines, s, skipinitialspace=True)) for s in SEPARATORS + " "}

    def regular_rows(separator: str) -> int:
        return max(Counter(len(row) for row in splits[separator] if len(row) > 1).values(), default=0)

    def has_header(separator: str) -> bool:
        return any(map(is_header, splits[separator][:TITLE_ROWS]))

    separator = max(SEPARATORS, key=lambda s: (free_text and has_header(s), regular_rows(s)))
    # Spaces are in titles and in text as well, so they separate only where nothing else does.
    regular = regular_rows(separator)
    spaced = regular_rows(" ") >= regular - 1 and not has_header(separator) and has_header(" ")
    if not free_text and (spaced or not regular):
        separator = " "
    return separator, splits[separator]


def _holds(row: list[str], headings: Sequence[str]) -> bool:
    return bool((find(headings, row, column_key) >= 0).all())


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
        if _holds(rows[full[0]], columns):
            return list(columns), full[0] + 1
        # A row with many gaps is no title.
        sparse = (place for place in range(full[0]) if len(rows[place]) == width and filled[place] > 1)
        return list(columns), next(sparse, full[0])
    for place, row in enumerate(rows[: full[0] + TITLE_ROWS]):
        if (place in full or len(keys) > 1) and _holds(row, keys):
            names, below = list(map(as_text, row)), [*rows[place + 1 : place + 2], []][0]
            repeated = len(set(filter(None, names))) < sum(map(bool, names))
            if repeated and len(below) == len(row) and not any(below[k] for k in find(keys, row, column_key)):
                # Two levels of headings, as pandas saves them.
                return [as_text(lower) or upper for upper, lower in zip(names, below, strict=True)], place + 2
            return names, place + 1
    first = rows[full[0]]
    lacking = [key for key, place in zip(keys, find(keys, first, column_key), strict=True) if place < 0]
    raise MissingColumn(
        f"{name} has no column {quoted(lacking)}; its header, row {full[0] + 1}, reads {quoted(first)}"
    )


def _has_row_names(names: list[str], body: list[list[str]], as_r_writes: bool) -> bool:
    """R's write.table begins each row with a name of its own, and gives those no heading."""
    longer = all(len(row) == len(names) + 1 for row in body) and any(row[-1].strip() for row in body)
    return as_r_writes and longer and len({row[0] for row in body}) == len(body)


def _refuse_stray_quotes(table: pd.DataFrame, keys: list[int], separator: str, name: str) -> None:
    """Two stray quotes make one cell of all the rows between them, which is valid CSV."""
    width = table.shape[1]
    for place in table.columns[[pd.api.types.is_string_dtype(kind) for kind in table.dtypes]]:
        broken = table[place][table[place].astype(str).str.contains("\n", regex=False)]
        known = {key: {cell.strip() for cell in table[key].dropna().unique()} for key in keys if len(broken)}
        for row, cell in broken.items():
            first, *others = (line.split(separator) for line in cell.split("\n"))
            lines = [[""] * place + first, *others]
            whole = [line for line in lines[:-1] if len(line) == width]
            keyed = ((key, line[key]) for line in (*whole, lines[-1]) for key in keys if key < len(line))
            labelled = (label.strip() in known[key] for key, label in keyed)
            if place in keys or (whole and any(labelled)) or len(whole) >= max(10, len(lines) / 2):
                raise InputError(
                    f"{name}, row {row}, column {place + 1}: a quote opens here, and makes one cell of "
                    f"{len(lines):,} rows; delete it, or save the table as Parquet if they are one cell"
                )


def decimal_mark(cells: list[str], separator: str, name: str) -> str:
    commas = [cell for cell in cells if "," in cell and re.fullmatch(COMMA, cell)]
    points = [cell for cell in cells if "." in cell and re.fullmatch(POINT, cell)]
    # Where semicolons separate, it is the point that marks thousands.
    ambiguous = points if separator == ";" else [] if points else commas
    if ambiguous and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3} *", cell) for cell in ambiguous):
        mark = "point" if points else "comma"
        raise InputError(
            f"{name}: the {mark} in {ambiguous[0]!r} may mark decimals or thousands; save it without"
        )
    return "," if commas and not points else "."
