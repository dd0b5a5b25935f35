"""Read the members and the non-members as one model takes them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgrid.models.adapters.adapter import Adapter
from leakgrid.models.adapters.network import Network
from leakgrid.models.inspection.columns import Column
from leakgrid.models.options import ModelOptions, Options
from leakgrid.models.querying import BatchedQueries
from leakgrid.readers.candidates import Candidates, are_images
from leakgrid.readers.columns import is_table
from leakgrid.readers.examples import Examples, Inputs, ReadOptions, read_examples, select
from leakgrid.readers.groups import INPUTS, UNBINNED, as_table, cells_named, label_cells
from leakgrid.readers.names import column_key, find
from leakgrid.readers.tables import with_numbers
from leakgrid.utils.errors import BudgetExceeded, InputError

COMPARED_ROWS = 256


def read_candidates(model: Adapter, members: Any, non_members: Any, options: Options) -> Candidates:
    spec = model.specs[0] if len(model.specs) == 1 else None
    size, channels = spec.image() if spec else (None, None)
    size = options.image_size or size
    reading = ReadOptions(options.label, options.columns, size, channels, person=options.person)
    sides = _sides(model, members, non_members, model.reading(reading, options), options.groups)
    first, second = (taken := model.taken(sides)) or sides
    model.targets = first.labels.shape[1] if first.labels.ndim > 1 else 1
    _refuse_unused(options, first, {_source_kind(members), _source_kind(non_members)})
    if taken:
        return Candidates.of(first, second, None)
    takes_bytes = spec is not None and spec.dtype.kind in "iu"
    takes_floats = isinstance(model, Network) or (spec is not None and not takes_bytes)
    pixels = options.pixels or (("0..255" if takes_bytes else "0..1") if first.from_image_files else None)
    holds_bytes = are_images(first.inputs) and np.asarray(first.inputs).dtype == np.uint8
    if takes_floats and holds_bytes and not pixels:
        raise InputError(
            f"{first.name} holds bytes, and the model takes floats: "
            "give its range with --pixels 0..1, -1..1, 0..255 or imagenet"
        )
    return Candidates.of(first, second, pixels)


def _sides(
    model: Adapter, members: Any, non_members: Any, reading: ReadOptions, groups: Sequence[str]
) -> list[Examples]:
    in_files = {_source_kind(members), _source_kind(non_members)} & {"csv", "parquet"}
    known = {column_key(name): column for name, column in model.known_columns().items()} if in_files else {}
    text = {key for key, column in known.items() if column.is_text}
    reading = replace(reading, is_text=lambda name: model.declares_text(name) or column_key(name) in text)
    first = read_examples(members, "members", reading)
    if isinstance(first.inputs, pd.DataFrame):
        columns = {column_key(str(name)): cells for name, cells in first.inputs.items()}
        unfit = {key for key in known.keys() & columns if not known[key].fits(columns[key])}
        known = {key: column for key, column in known.items() if key not in unfit}
        if text & unfit:
            text -= unfit
            first = read_examples(members, "members", reading)
    second = read_examples(non_members, "non-members", reading)
    first, second = _with_persons_alike(first, second, reading.person)
    return [
        _in_model_types(_with_groups(first, groups, known), _source_kind(members), model, known),
        _in_model_types(_with_groups(second, groups, known), _source_kind(non_members), model, known),
    ]


def _with_persons_alike(first: Examples, second: Examples, person: str | None) -> list[Examples]:
    """One side may hold its people as numbers, and the other as text."""
    found = [
        side.inputs[column]
        for side in (first, second)
        if isinstance(side.inputs, pd.DataFrame)
        for column in columns_of(side.inputs, [person])
    ]
    numeric = [pd.api.types.is_numeric_dtype(cells) for cells in found]
    if len(set(numeric)) < 2:
        return [first, second]
    alike = [pd.to_numeric(cells, errors="coerce") for cells in found]
    if not numeric[0] or alike[1].isna().any():
        alike = [found[0].astype(str), found[1].astype(str)]
    sides = [replace(side, inputs=side.inputs.copy()) for side in (first, second)]
    for side, cells in zip(sides, alike, strict=True):
        side.inputs[cells.name] = cells
    return sides


def columns_of(inputs: Inputs, names: Sequence[str | None]) -> list[Any]:
    """Those that the inputs have, as they spell them."""
    if not (wanted := [name.removesuffix(UNBINNED) for name in names if name]):
        return []
    columns = list(as_table(inputs, INPUTS))
    return [columns[place] for place in dict.fromkeys(find(wanted, columns, column_key)) if place >= 0]


def as_accepted(queries: BatchedQueries, all_rows: Candidates, options: ModelOptions) -> Candidates:
    """A model shows by refusing a row that a column of people is no input, or that flags must be objects."""
    table, forms, row = all_rows.inputs, [all_rows], 0
    if isinstance(table, pd.DataFrame) and (gaps := table.select_dtypes("boolean").isna()).any(axis=None):
        objects, row = table.copy(), gaps.sum(axis=1).argmax()
        for name in gaps.columns[gaps.any()]:
            objects[name] = table[name].to_numpy(object, na_value=np.nan)
        forms.append(replace(all_rows, inputs=objects))
    named = queries.model.columns or len(all_rows.parts[0].unread)
    ambiguous = [] if named else columns_of(table, [options.person, *options.groups])
    if not ambiguous and len(forms) == 1:
        return all_rows
    choices = [each for size in range(len(ambiguous) + 1) for each in combinations(ambiguous, size)]
    for form, dropped in product(forms, choices):
        with suppress(InputError, BudgetExceeded):
            queries.model.ask(form[np.array([row])].without(dropped).inputs, queries.meter)
            person = [c for c in columns_of(table, [options.person]) if c in ambiguous and c not in dropped]
            idle = person if person and _ignores(queries, form, dropped, person) else []
            return form.without([*dropped, *idle])
    return all_rows


def _ignores(
    queries: BatchedQueries, all_rows: Candidates, dropped: Sequence[Any], columns: Sequence[Any]
) -> bool:
    """A model may take a column that it never reads. Its members then get the same answers without it."""
    members = np.random.default_rng(0).permutation(np.flatnonzero(all_rows.members))
    sample = all_rows[members[: np.clip(queries.meter.budget // 50, 1, COMPARED_ROWS)]]
    with suppress(InputError, BudgetExceeded):
        ask = BatchedQueries(queries.model, queries.meter).answers
        return ask(sample.without([*dropped, *columns]).inputs).agree(ask(sample.without(dropped).inputs))
    return False


def _with_groups(examples: Examples, groups: Sequence[str], known: dict[str, Column]) -> Examples:
    if not groups:
        return examples
    cells = with_numbers(examples.unread.infer_objects(), examples.name, lambda _: False)
    table = as_table(cells if len(cells) else examples.inputs, examples.name).copy(deep=False)
    table = table.astype({name: "category" for name in table if column_key(str(name)) in known})
    for name, cells in zip(examples.targets, examples.labels.reshape(len(examples), -1).T, strict=False):
        table[name] = label_cells(cells)
    return replace(examples, groups={name: cells_named(table, name, examples.name) for name in groups})


def _in_model_types(examples: Examples, form: str, model: Adapter, known: dict[str, Column]) -> Examples:
    if not isinstance(table := examples.inputs, pd.DataFrame):
        return examples
    if model.columns:  # Of the others, an identifier would tell the two sides apart.
        select(table, model.columns, examples.name)  # Names any that is missing.
        taken = np.isin(np.arange(table.shape[1]), find(model.columns, list(table), column_key))
        examples, table = replace(examples, unread=table.loc[:, ~taken]), table.loc[:, taken]
    table = table.copy(deep=False)
    for name in table.columns if form in ("csv", "parquet") else ():
        column = known.get(column_key(str(name)))
        if table[name].dtype == object and pd.api.types.infer_dtype(table[name]) == "boolean":
            table[name] = (column or Column(())).flags(table[name])
        if column:
            table[name] = column.typed(column.spelt(table[name]) if form == "csv" else table[name])
    padded = [name for name in examples.padded if not (column_key(name) in known or model.shows_types())]
    return replace(examples, inputs=table, padded=padded)


def _source_kind(source: Any) -> str:
    if not isinstance(source, str | PathLike):
        return "table" if is_table(source) else "pair"
    path = Path(source)
    kinds = {".npz": "npz", ".parquet": "parquet"}
    return "folder" if path.is_dir() else kinds.get(path.suffix.lower(), "csv")


def _refuse_unused(options: ModelOptions, first: Examples, forms: set[str]) -> None:
    if forms <= {"pair", "folder"}:
        options.refuse(("label",), "these rows have no named column of labels")
    if "csv" not in forms:
        options.refuse(("columns",), "only a CSV file can lack a header")
    if not first.from_image_files:
        options.refuse(("image_size",), "only image files are resized")
    if options.inversion_queries and not are_images(first.inputs):
        options.refuse(("inversion_queries",), "the inputs are not images")
