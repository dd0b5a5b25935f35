"""A language model's texts: JSONL, CSV, Parquet or plain lines, as plain text, prompts or chats."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.language.texts import ASSISTANT, Form, Text
from leakgrid.readers.delimited import TITLE_ROWS, csv_rows, sniff
from leakgrid.readers.limits import refuse_beyond
from leakgrid.readers.names import column_key, quoted
from leakgrid.readers.tables import read_table
from leakgrid.utils.errors import InputError
from leakgrid.utils.files import read_text

MOST_BYTES, MOST_TEXTS = 2**30, 2_000_000
JSON_LINES, LONGEST_HEADER = (".jsonl", ".ndjson", ".json"), 2**16
USUAL_COLUMNS = (("text",), ("messages",), ("conversations",), ("prompt", "completion"))
ADVICE = "name the column of the texts with --text"
CHAT = r"""\[\s*\{\s*(["'])(role|content|from)\1"""
ROLES = {"human": "user", "gpt": ASSISTANT}


@dataclass(frozen=True)
class Texts:
    name: str
    rows: Mapping[int, Mapping[str, Any]]
    """Whole, by the number that an editor or a spreadsheet shows."""
    columns: Sequence[str]
    """Those that hold the text, as the first row spells them."""
    texts: list[Text]
    form: Form

    def row_of(self, text: Text) -> dict[str, Any]:
        """Another text as a row like these."""
        first = next(iter(self.rows.values()))
        parts: list[Any] = [text.prompt, text.body][-len(self.columns) :]
        if text.messages:
            keys, roles = ("role", "content"), {}
            if "from" in _listed(first[self.columns[0]])[0]:
                keys, roles = ("from", "value"), {role: spelt for spelt, role in ROLES.items()}
            chat = [{keys[0]: roles.get(m["role"], m["role"]), keys[1]: m["content"]} for m in text.messages]
            parts = [chat] if len(self.columns) == 1 else [chat[:-1], chat[-1:]]
        return dict.fromkeys(first) | dict(zip(self.columns, parts, strict=True))


def read_texts(source: Any, column: str | None, name: str) -> Texts:
    """From a file, a DataFrame, or any sequence of strings or of rows. `name` is for what is no file."""
    name = source.name if isinstance(source, Path) else name
    choices = [(column,)] if column else USUAL_COLUMNS
    rows = {}
    for number, row in rows_of(source, choices, name):
        rows[number] = row if isinstance(row, Mapping) else {choices[0][0]: row}
        refuse_beyond(MOST_TEXTS, len(rows), "texts or more", name)
    if not rows:
        raise InputError(f"{name} is empty: it holds no text")
    first = next(iter(rows.values()))
    columns = next((found for names in choices if (found := _spelt(names, first))), None)
    if columns is None:
        raise InputError(f"{name} has no column {choices[0][0]!r}; its columns are {quoted(first)}; {ADVICE}")
    texts = []
    for number, row in rows.items():
        try:
            if not (own := _spelt(columns, row)):
                raise ValueError(f"it lacks {quoted(columns)}")
            texts.append(_text([row[each] for each in own], row))
            if bool(texts[-1].messages) != bool(texts[0].messages):
                raise ValueError("chats and other texts are mixed")
        except ValueError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
    form: Form = "messages" if texts[0].messages else "text" if len(columns) == 1 else "prompt and completion"
    return Texts(name, rows, columns, texts, form)


def rows_of(
    source: Any, choices: Sequence[Sequence[str]], name: str, advice: str = ADVICE
) -> Iterator[tuple[int, Any]]:
    """Each with its number. The header of a CSV file is the line that has one of the `choices` of columns."""
    if isinstance(source, Path) and source.suffix.lower() == ".parquet":
        table = read_table(source, ())
        yield from zip(table.index, _records(table), strict=True)
    elif isinstance(source, Path) and source.suffix.lower() in (".csv", ".tsv"):
        yield from _cells(_content(source), choices, name, advice)
    elif isinstance(source, Path):
        yield from _lines(_content(source), source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        yield from enumerate(_records(source) if isinstance(source, pd.DataFrame) else source)
    else:
        kind = type(source).__name__
        raise InputError(f"{name} must be a file, a DataFrame or a list of texts, not {kind}")


def _records(table: pd.DataFrame) -> list[Any]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _content(path: Path) -> str:
    with suppress(OSError):  # Reading it names the cause.
        refuse_beyond(MOST_BYTES, path.stat().st_size, "bytes", path.name)
    return read_text(path)


def _cells(
    content: str, choices: Sequence[Sequence[str]], name: str, advice: str
) -> Iterator[tuple[int, Any]]:
    lines = io.StringIO(content).readlines()
    number, separator, header = _header(lines, choices, name, advice)
    # A text's spaces are its own, unless the header too has one after each separator.
    padded = f"{separator} " in lines[number - 1]
    try:
        for row in csv_rows(lines[number:], separator, strict=True, skipinitialspace=padded):
            number += 1
            if any(map(str.strip, row[len(header) :])):
                raise InputError(f"{name}, row {number} has more cells than the header; put texts in quotes")
            if any(map(str.strip, row)):
                yield number, {key: cell or None for key, cell in zip_longest(header, row) if key}
    except csv.Error:
        raise InputError(f"{name}, row {number + 1}: a quote is out of place; save it as CSV again") from None


def _header(
    lines: Sequence[str], choices: Sequence[Sequence[str]], name: str, advice: str
) -> tuple[int, str, list[str]]:
    """Its row, the separator and the headings. Texts are full of separators, so the header alone decides."""

    def is_header(cells: list[str]) -> bool:
        return any(_spelt(names, dict.fromkeys(map(str.strip, cells))) for names in choices)

    for number, line in enumerate(lines[:TITLE_ROWS], 1):
        separator, (cells,) = sniff([line[:LONGEST_HEADER]], is_header, free_text=True)
        if is_header(header := [cell.strip() for cell in cells]):
            if len({column_key(cell) for cell in header if cell}) < sum(map(bool, header)):
                raise InputError(f"{name} has two columns of one name")
            return number, separator if separator in line or name.lower().endswith(".tsv") else ",", header
    if first := next((line.strip()[:80] for line in lines if line.strip()), None):
        raise InputError(f"{name} has no column {choices[0][0]!r}; it begins {first!r}; {advice}")
    raise InputError(f"{name} is empty")


def _lines(content: str, path: Path) -> Iterator[tuple[int, Any]]:
    lines = [(number, line) for number, line in enumerate(content.split("\n"), 1) if line.strip()]
    if path.suffix.lower() not in JSON_LINES and not all(line[:2] + line[-1] == '{"}' for _, line in lines):
        yield from lines
    elif content.lstrip().startswith("[") and not re.match(CHAT, content.lstrip()):
        yield from enumerate(_parsed(content, path.name), 1)
    else:
        yield from ((number, _parsed(line, f"{path.name}, row {number},")) for number, line in lines)


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {getattr(error, 'msg', error)}") from None


def _spelt(names: Sequence[str], row: Mapping[str, Any]) -> Sequence[str] | None:
    if all(name in row for name in names):
        return names
    own = {column_key(str(key)): key for key in row}
    return [own[column_key(n)] for n in names] if all(column_key(n) in own for n in names) else None


def _text(cells: Sequence[Any], row: Mapping[str, Any]) -> Text:
    if chat := _messages(cells[-1]):
        before = _messages(cells[0]) if len(cells) > 1 else ()
        if len(cells) > 1 and not before and isinstance(cells[0], str) and cells[0].strip():
            raise ValueError("the completion is a list of messages, so the prompt must be one too")
        text = Text(messages=before + chat, answers_from=len(before), for_template=_for_template(row))
    elif all(isinstance(cell, str | None) for cell in cells):
        text = Text(cells[-1] or "", "".join(cell or "" for cell in cells[:-1]))
    else:
        raise ValueError("the text must be a string, or a list of messages")
    if not (text.words if text.messages else text.body).strip():
        raise ValueError("the text is empty; remove the row")
    try:
        text.words.encode()
    except UnicodeError:
        raise ValueError("the text holds half of a surrogate pair, which is no character") from None
    return text


def _for_template(row: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that TRL's trainers hand to the chat template."""
    tools, settings = (_plain(row.get(column)) for column in ("tools", "chat_template_kwargs"))
    try:
        tools, settings = (_decoded(c) if isinstance(c, str) and c else c for c in (tools, settings))
        return dict(settings or {}) | ({"tools": tools} if tools else {})
    except (ValueError, TypeError):
        raise ValueError("its `tools` or `chat_template_kwargs` are not valid JSON") from None


def _decoded(cell: str) -> Any:
    """A CSV file holds a list as JSON, or as pandas prints it."""
    for decode in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return decode(cell)
    raise ValueError("its messages are not valid JSON; save them as JSONL")


def _plain(cell: Any) -> Any:
    """Parquet's lists come as arrays."""
    if isinstance(cell, Mapping):
        return {key: _plain(value) for key, value in cell.items()}
    return list(map(_plain, cell)) if isinstance(cell, list | tuple | np.ndarray) else cell


def _listed(cell: Any) -> list[Any]:
    cell = _decoded(cell) if isinstance(cell, str) and re.match(CHAT, cell) else cell
    return _plain(cell) if isinstance(cell, list | tuple | np.ndarray) else []


def _messages(cell: Any) -> tuple[dict[str, Any], ...]:
    chat = []
    for given in _listed(cell):
        try:
            keys = {} if "role" in given else {"from": "role", "value": "content"}
            # A table gives every message the keys of all the others.
            message = {keys.get(k, k): v for k, v in given.items() if v is not None or k == "content"}
            if len(message) < 2:
                raise KeyError
            if not isinstance(message.get("content"), str | None):
                message["content"] = "".join(part["text"] for part in message["content"])
            role = message["role"].lower()
            chat.append(message | {"role": ROLES.get(role, role)})
        except (LookupError, TypeError, AttributeError):
            raise ValueError("each message needs a `role`, and a `content` of text") from None
    return tuple(chat)
