"""From one table of a grid file to the components that it describes."""

import re
import tomllib
from collections.abc import Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from leakgrid.benchmark.catalog import Catalog, bare
from leakgrid.benchmark.file_plug_in import FILE_AND_CLASS
from leakgrid.core.component import Component
from leakgrid.readers.code import user_code
from leakgrid.utils.errors import InputError, suggest

MAX_CELLS = 20_000
MAX_SETTINGS = 256
TEXT_OR_WORD = r"""("[^"]*"|'[^']*')|(?<=[=\[,])\s*(?!true\b|false\b)([A-Za-z][\w-]*)(?=\s*[,\])])"""


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def known_keys(table: Mapping[str, Any], valid: list[str]) -> dict[str, Any]:
    """The table with each key in its valid spelling."""
    spellings = {bare(key): key for key in valid}
    unknown = [f"unknown key {key!r}; {suggest(key, valid)}" for key in table if bare(key) not in spellings]
    if unknown:
        raise InputError("; ".join(unknown))
    respelt = {spellings[bare(key)]: value for key, value in table.items()}
    if len(respelt) < len(table):
        raise InputError(f"a key is given twice, in two spellings, among {', '.join(table)}")
    return respelt


def take(table: dict[str, Any], key: str) -> list[Any]:
    """Remove a key that is not a setting, however it is spelt, and give its values."""
    found = next((given for given in table if bare(given) == key), None)
    return [] if found is None else listed(table.pop(found))


def as_table(entry: Any, name_key: str = "name") -> dict[str, Any]:
    """A name stands for a table with that name, and with the settings that follow it in brackets.

    >>> as_table("rounding(decimals=1)")
    {'name': 'rounding', 'decimals': 1}
    >>> as_table("work (old)/mine.py:Cutoff(least=0.2)")
    {'name': 'work (old)/mine.py:Cutoff', 'least': 0.2}
    """
    if not isinstance(entry, str | Mapping):
        raise InputError(f"expected a name or a table of settings, not {entry!r}")
    if isinstance(entry, Mapping):
        return dict(entry)
    in_file = re.fullmatch(rf"({FILE_AND_CLASS})\s*(?:(\()(.*))?", entry.strip(), re.S)
    name, bracket, settings = in_file.groups() if in_file else entry.strip().partition("(")
    if not bracket:
        return {name_key: entry}
    # Words may go without quotes, as the boards show them.
    quoted = re.sub(TEXT_OR_WORD, _in_quotes, settings)
    try:
        table = tomllib.loads(f"table = {{{quoted.removesuffix(')')}}}")["table"]
    except tomllib.TOMLDecodeError:
        table = None
    if table is None or not settings.endswith(")"):
        raise InputError(f"{entry!r} cannot be read; write settings as in rounding(decimals=1)")
    if name_key in table:
        raise InputError(f"{entry!r} gives its {name_key} twice")
    return {name_key: name.strip()} | table


def _in_quotes(word: re.Match[str]) -> str:
    return word[1] or (word[2].lower() if word[2].lower() in ("true", "false") else f'"{word[2]}"')


def components(catalog: Catalog, table: dict[str, Any], folder: Path, name_key: str = "name") -> list[Any]:
    """One component per name and per combination of the swept settings."""
    names = take(table, name_key)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{missing(name_key, table)}; {suggest('', catalog.entries)}")
    found = []
    for name in names:
        bracketed = as_table(name, name_key)
        kind = catalog.find(bracketed.pop(name_key), folder)
        if twice := sorted(bracketed.keys() & table.keys()):
            raise InputError(f"{twice[0]} is given twice: in the brackets of {name!r}, and beside it")
        found += _sweep(kind, table | bracketed, folder)
    return found


def combinations_of(settings: Any) -> list[dict[str, Any]]:
    """The settings of a user's own model. TOML has no None, so the word stands for it.

    >>> combinations_of({"max_depth": [3, "None"], "criterion": "gini"})
    [{'max_depth': 3, 'criterion': 'gini'}, {'max_depth': None, 'criterion': 'gini'}]
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"settings: expected a table such as {{ max_depth = [3, 6] }}, not {settings!r}")
    choices = [values if isinstance(values, list) else [values] for values in settings.values()]
    if not 0 < prod(map(len, choices)) <= MAX_SETTINGS:
        raise InputError(f"settings: a sweep holds 1 to {MAX_SETTINGS} combinations, and no empty list")
    choices = [[None if isinstance(v, str) and v == "None" else v for v in values] for values in choices]
    return [dict(zip(settings, values, strict=True)) for values in product(*choices)]


def missing(key: str, table: Mapping[str, Any]) -> str:
    others = f" (the keys given are {', '.join(table)})" if table else ""
    return f"{key!r} must be given, as text{others}"


def _sweep(component: type[Component], table: Mapping[str, Any], folder: Path) -> list[Component]:
    keys = component.grid_keys()
    choices = {
        key: _choices(key, value, keys[key].annotation) if component.sweeps(key) else [value]
        for key, value in known_keys(table, list(keys)).items()
    }
    if prod(map(len, choices.values())) > MAX_CELLS:
        raise InputError(f"the sweep passes the limit of {MAX_CELLS:,} cells")
    tables = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    with user_code(f"checking the settings of {component.name}"):
        try:
            return [component.model_validate(each, context={"folder": folder}) for each in tables]
        except ValidationError as error:
            raise InputError(describe(error)) from error


def _choices(key: str, value: Any, annotation: Any) -> list[Any]:
    """A list sweeps a single-valued setting; a list of lists sweeps a many-valued one."""
    if isinstance(value, list) and not value and get_origin(annotation) is not tuple:
        raise InputError(f"{key}: the list is empty")
    types = (annotation, *get_args(annotation))
    if any(get_origin(kind) is tuple for kind in types):
        swept = value and all(isinstance(item, list) for item in listed(value))
        return [_respelt(each, types) for each in (value if swept else [listed(value)])]
    if bool not in types and any(isinstance(item, bool) for item in listed(value)):
        raise InputError(f"{key}: true or false is not a value that it takes")
    return _respelt(listed(value), types)


def _respelt(values: list[Any], types: tuple[Any, ...]) -> list[Any]:
    """With each word as the setting spells it."""
    literals = [kind for kind in types if get_origin(kind) is Literal]
    words = {bare(str(word)): word for kind in literals for word in get_args(kind)}
    return [words.get(bare(item), item) if isinstance(item, str) else item for item in values]


def describe(error: ValidationError) -> str:
    return "; ".join(map(_described, error.errors()))


def _described(fault: Any) -> str:
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not fault["loc"]:
        return message
    given = "" if fault["type"] in ("missing", "value_error") else f", not {fault['input']!r}"
    return f"{fault['loc'][0]}: {message}{given}"
