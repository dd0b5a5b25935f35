"""Labelled rows as the user holds them: a table, arrays or an image folder, on disk or in memory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from leakgrid.readers.arrays import dense, is_sparse, read_arrays, stacked
from leakgrid.readers.columns import is_table, with_pictures, with_texts
from leakgrid.readers.delimited import PADDED, IsText, MissingColumn
from leakgrid.readers.groups import as_table
from leakgrid.readers.images import ImageFiles, Picture, class_folders, files, to_size
from leakgrid.readers.limits import MOST_CLASSES, refuse_beyond
from leakgrid.readers.names import column_key, find, quoted, unlabelled
from leakgrid.readers.persons import person_names
from leakgrid.readers.tables import read_table, tidy, with_labels, with_numbers
from leakgrid.utils.errors import InputError

Inputs: TypeAlias = pd.DataFrame | np.ndarray
"""A sparse CSR matrix too, which has no `len`: count rows with `shape[0]`."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. Each setting applies to one kind of them."""

    label: str | Sequence[str] | None = None
    columns: Sequence[str] | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    is_text: IsText = lambda _: False
    person: str | None = None
    text: str | None = None
    """The column of a table whose texts are the only input."""
    pictures: bool = False
    """A table's only input is its column of pictures."""
    decodes: bool = True
    """If not, pictures stay `ImageFiles`, which only `joined` takes as inputs."""


@dataclass(frozen=True, eq=False)
class Examples:
    name: str
    inputs: Inputs
    labels: np.ndarray
    """One for each row, or shaped (rows, targets)."""
    places: Sequence[Any]
    """Where the user finds each row: its number, or its file."""
    from_image_files: bool = False
    """Read from image files, so bytes shaped (rows, height, width, channels)."""
    padded: Sequence[str] = ()
    """Columns whose digits lost their leading zeros on being read as numbers."""
    targets: Sequence[str] = ()
    """The names of the label columns, where they have any."""
    in_a_column: bool = False
    """The labels were given shaped (rows, 1)."""
    groups: Mapping[str, pd.Series] = field(default_factory=dict)
    """Columns that describe the people, whether or not they are inputs."""
    persons: np.ndarray | None = None
    """The name of each row's person."""
    unread: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns that the model does not take."""

    def __post_init__(self) -> None:
        if self.labels.ndim not in (1, 2) or self.inputs.shape[:1] != self.labels.shape[:1]:
            raise InputError(
                f"{self.name} must have one label a row, but its inputs are shaped {self.inputs.shape} "
                f"and its labels {self.labels.shape}"
            )
        if len(self.labels) == 0:
            raise InputError(f"{self.name} has no rows")
        if (missing := unlabelled(self.labels.ravel()).reshape(len(self), -1).any(1)).any():
            raise InputError(f"{self.where(int(missing.argmax()))} has no label")

    def __len__(self) -> int:
        return len(self.labels)

    def refuse_unless_classes(self) -> None:
        if self.labels.ndim > 1:
            raise InputError(f"{self.name} must have one label a row, but has {self.labels.shape[1]}")
        refuse_beyond(MOST_CLASSES, len(pd.unique(self.labels)), "different labels", self.name)

    def where(self, row: int) -> str:
        """Where the user finds the row."""
        return f"{self.name}{'/' if self.from_image_files else ', row '}{self.places[row]}"


def read_examples(source: Any, name: str, reading: ReadOptions) -> Examples:
    """`name` stands for the source in messages, unless it is a file."""
    if (reading.text or reading.pictures) and is_table(source):
        return _from_column(source, name, reading)
    if (person := reading.person) is None:
        return _read(source, name, reading)
    is_file = isinstance(source, str | PathLike) and Path(source).is_file()
    if is_file and Path(source).suffix.lower() != ".npz":
        # Read apart from the inputs, where 007 may become a number.
        cells = read_table(Path(source), [person], reading.columns)[person]
        words, is_text = pd.to_numeric(cells.dropna(), errors="coerce").isna().any(), reading.is_text
        reading = replace(
            reading, is_text=lambda c: is_text(c) or (words and column_key(c) == column_key(person))
        )
        examples = _read(source, name, reading)
        cells = cells.reindex(examples.places)
    else:
        examples = _read(source, name, reading)
        table = source if isinstance(source, pd.DataFrame) else as_table(examples.inputs, examples.name)
        cells = tidy(table, [person], examples.name)[person]
    return replace(examples, persons=person_names(cells, examples.where))


def _read(source: Any, name: str, reading: ReadOptions) -> Examples:
    if isinstance(source, str | PathLike):
        return _from_disk(Path(source), reading)
    if isinstance(source, pd.DataFrame):
        return _from_table(*with_labels(lambda keys: tidy(source, keys, name), reading.label), name)
    if isinstance(source, DataLoader | Dataset):
        source = _gathered(source if isinstance(source, DataLoader) else DataLoader(source, 256), name)
    if not (isinstance(source, tuple | list) and len(source) == 2):
        raise InputError(
            f"{name} must be a path, a DataFrame, a torch Dataset or a pair (inputs, labels), "
            f"not {type(source).__name__}"
        )
    try:
        inputs, labels = _as_given(source[0]), as_array(source[1])
    except InputError:
        raise
    except ValueError:
        raise InputError(f"the rows of {name} must all have one shape") from None
    return _from_arrays(inputs, labels, name)


def _from_column(source: Any, name: str, reading: ReadOptions) -> Examples:
    name = Path(source).name if isinstance(source, str | PathLike) else name
    inputs: Any
    if reading.text:
        inputs, others = with_texts(source, reading.text, name)
    else:
        pictures, others = with_pictures(source, name)
        inputs = _images(pictures, reading)
    label = reading.label or ("labels" if "labels" in others and "label" not in others else None)
    try:
        others, targets = with_labels(lambda keys: tidy(others, keys, name), label)
    except MissingColumn as error:
        raise InputError(f"{error}. Name the label column") from None
    labels = (
        others[targets].infer_objects().to_numpy() if len(targets) > 1 else _stacked(others[targets[0]], name)
    )
    unread = others.drop(columns=targets)
    named = () if labels.ndim > len(targets) else targets  # The places in a list have no names.
    examples = Examples(name, inputs, labels, others.index, targets=named, unread=unread)
    if reading.person is None:
        return examples
    cells = tidy(unread, [reading.person], name)[reading.person]
    return replace(examples, persons=person_names(cells, examples.where))


def _stacked(labels: pd.Series, name: str) -> np.ndarray:
    """A cell may hold a list, with a flag for each class."""
    if not labels.map(pd.api.types.is_list_like).any():
        return labels.infer_objects().to_numpy()
    if labels.map(np.shape).nunique() > 1:
        raise InputError(f"{name}: lists of labels must have one length, with a 0 or a 1 for each class")
    return np.stack(labels)


def _images(pictures: Sequence[Picture], reading: ReadOptions) -> Any:
    found = ImageFiles.of(pictures, to_size(reading.size), reading.channels)
    return found.read() if reading.decodes else found


def _as_given(inputs: Any) -> Inputs:
    if isinstance(inputs, pd.DataFrame) or is_sparse(inputs):
        return inputs.tocsr() if is_sparse(inputs) else inputs
    values = as_array(inputs)
    # Of a list's rows of numbers and words, NumPy would make words alone.
    return np.array(inputs, object) if isinstance(inputs, list) and values.dtype.kind == "U" else values


def _gathered(loader: DataLoader, name: str) -> list[np.ndarray]:
    advice = f"{name} must give pairs (input, label), with inputs that are tensors or arrays of one shape"
    try:
        batches = list(loader)
        if batches and all(isinstance(batch, tuple | list) and len(batch) == 2 for batch in batches):
            return [np.concatenate(list(map(as_array, parts))) for parts in zip(*batches, strict=True)]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{advice} ({error})") from None
    raise InputError(advice)


def joined(first: Examples, second: Examples) -> Inputs:
    """The inputs of both, in the first's order of columns and, where no value changes, in its types."""
    ours, theirs = first.inputs, second.inputs
    if isinstance(ours, pd.DataFrame) and isinstance(theirs, pd.DataFrame):
        if theirs.shape[1] > ours.shape[1]:
            select(ours, list(theirs.columns), first.name)
        theirs = select(theirs, list(ours.columns), second.name)
        for column in ours.columns[ours.dtypes != theirs.dtypes]:
            numeric = {_holds_numbers(side[column]) for side in (ours, theirs) if side[column].notna().any()}
            if len(numeric) > 1:
                raise InputError(
                    f"the column {column!r} holds numbers in only one of {first.name} and {second.name}"
                )
            if isinstance(kind := ours[column].dtype, pd.CategoricalDtype):  # Its codes must not move.
                new = [level for level in theirs[column].dropna().unique() if level not in kind.categories]
                ours = ours.copy(deep=False)
                ours[column] = ours[column].cat.add_categories(new) if new else ours[column]
            theirs[column] = _cast(theirs[column], ours[column].dtype)
        return pd.concat([ours, theirs], ignore_index=True)
    one_table = isinstance(ours, pd.DataFrame) or isinstance(theirs, pd.DataFrame)
    if one_table or first.from_image_files != second.from_image_files:
        raise InputError(f"{first.name} and {second.name} must both be tables, arrays or image folders")
    if ours.shape[1:] != theirs.shape[1:]:
        raise InputError(
            f"a row of {first.name} is shaped {ours.shape[1:]}, but one of {second.name} {theirs.shape[1:]}"
        )
    if isinstance(ours, ImageFiles):
        return ours + theirs
    if (ours.dtype == np.uint8) != (theirs.dtype == np.uint8):
        raise InputError(f"{first.name} holds {ours.dtype}, but {second.name} holds {theirs.dtype}")
    if is_sparse(ours):
        return stacked(ours, theirs)
    return np.concatenate([ours, _cast(dense(theirs), ours.dtype)])


def _holds_numbers(cells: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(cells.dropna().astype(object).infer_objects())


@np.errstate(all="ignore")
def _cast(values: Any, kind: Any) -> Any:
    if values.dtype == kind:
        return values
    with suppress(TypeError, ValueError, OverflowError):
        cast, given = values.astype(kind), ~pd.isna(values)
        if (pd.isna(cast) != given).all() and (np.asarray(cast[given]) == np.asarray(values[given])).all():
            return cast
    return values


def take(inputs: Inputs, rows: np.ndarray | slice) -> Inputs:
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]


def select(table: pd.DataFrame, columns: Sequence[Any], name: str) -> pd.DataFrame:
    """Those columns, in that order and spelling."""
    places = find(columns, list(table.columns), column_key)
    if (places < 0).any():
        lacking = (column for column, place in zip(columns, places, strict=True) if place < 0)
        raise InputError(f"{name} lacks the column {quoted(lacking)}; it has {quoted(table.columns)}")
    return table.iloc[:, places].set_axis(list(columns), axis=1)


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).to_dense().numpy(force=True)
    return np.asarray(dense(values))


def _from_disk(path: Path, reading: ReadOptions) -> Examples:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() and path.suffix.lower() == ".parquet":
        raise InputError(f"{path.name} is a folder of Parquet parts; save them as one file")
    if path.suffix.lower() == ".npy":
        raise InputError(f"{path.name} holds one array; save both with numpy.savez(file, x=inputs, y=labels)")
    if path.is_dir():
        paths, labels = class_folders(path)
        places = [file.relative_to(path).as_posix() for file in paths]
        pixels = _images(files(paths), reading)
        return Examples(path.resolve().name, pixels, np.array(labels), places, from_image_files=True)
    if path.suffix.lower() == ".npz":
        label = reading.label if isinstance(reading.label, str | None) else ",".join(reading.label)
        return _from_arrays(*read_arrays(path, label), path.name)
    try:
        table, targets = with_labels(
            lambda keys: read_table(path, keys, reading.columns, reading.is_text), reading.label
        )
    except MissingColumn as error:
        raise InputError(f"{error}. Name the label column, or all columns if there is no header") from None
    examples = _from_table(table, targets, path.name)
    if path.suffix.lower() == ".parquet":
        return examples
    inputs = with_numbers(examples.inputs, path.name, reading.is_text)
    converted = table[inputs.columns].loc[:, inputs.dtypes != table.dtypes[inputs.columns]]
    padded = [name for name, cells in converted.items() if cells.astype(str).str.fullmatch(PADDED).any()]
    return replace(examples, inputs=inputs, padded=[name for name in padded if _holds_numbers(inputs[name])])


def _from_table(table: pd.DataFrame, targets: list[str], name: str) -> Examples:
    if table.shape[1] == len(targets):
        raise InputError(f"{name} has no column but its labels")
    labels = table[targets if len(targets) > 1 else targets[0]].to_numpy()
    return Examples(name, table.drop(columns=targets), labels, table.index, targets=targets)


def _from_arrays(inputs: Inputs, labels: np.ndarray, name: str) -> Examples:
    if labels.ndim == 2 and labels.shape[1] == 1:
        return Examples(name, inputs, labels[:, 0], range(len(labels)), in_a_column=True)
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    return Examples(name, inputs, labels, range(len(labels) if labels.ndim else 0))
