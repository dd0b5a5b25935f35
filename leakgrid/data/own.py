"""A user's table, arrays or image folder as the data of a grid.

An epsilon is to hold for the user's file, so a row's own inputs decide where it goes. Under a guarantee, no
private row decides anything about another: constants come from settings, or from rows declared public.
"""

import logging
import zlib
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, model_validator
from torch import Tensor

from leakgrid.core.component import UserPath
from leakgrid.core.data import Data, DataKind, Rows
from leakgrid.core.notice import Notice
from leakgrid.core.target import PrivateSource
from leakgrid.data.labelled import ClassificationSource, image_rows, place_in_class
from leakgrid.readers.arrays import channels_first, read_arrays
from leakgrid.readers.encoding import Rule, Scale, encode_by, holds_numbers, rule_of
from leakgrid.readers.examples import Examples, Inputs, ReadOptions, joined, read_examples, select
from leakgrid.readers.names import (
    as_text,
    classes_of,
    codes_of,
    column_key,
    find,
    label_key,
    quoted,
    refuse_similar_labels,
)
from leakgrid.readers.persons import identifiers, person_codes
from leakgrid.utils.errors import InputError
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.seeds import derive

HELD_OUT = 6
"""Without a test file, about one row in so many is for the attacks, and as many are for evaluation."""
LEAST_SPAN, LEAST_VARIATION = 0.25, 0.05
"""A column is faint if its range is smaller, or its deviation as a share of its mean."""
MOST_FAINT = 0.25
GIVE_PUBLIC = "give the data a `public` file of rows that anyone may see"
Encoded = tuple[Tensor, list]

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnData(Data):
    """For finished weights, whose non-members are the evaluation rows, it says where those stand too."""

    evaluation_places: np.ndarray
    evaluation_persons: Tensor | None
    prefixes: tuple[str, str]
    """What comes before the place of a private row, and of an evaluation row."""


class OwnSource(ClassificationSource, PrivateSource):
    path: UserPath = Field(description="The private rows.")
    test: UserPath | None = Field(None, description="The test rows. Unset: about a third of the rows.")
    public: UserPath | None = Field(None, description="Rows that anyone may see. No epsilon covers them.")
    public_rows: int | None = Field(
        None, ge=1, description="Instead of `public`: the first so many rows of `test`, or else of `path`."
    )
    classes: tuple[str | int, ...] | None = Field(
        None, description="Every label that a row may have. Unset: those found."
    )

    @model_validator(mode="after")
    def _one_public(self) -> Self:
        if self.public and self.public_rows:
            raise ValueError("give public or public_rows, not both")
        if self.public and self.public in (self.path, self.test):
            raise ValueError("public must be a file of its own; public_rows makes a part of a file public")
        return self

    @abstractmethod
    def reading(self) -> ReadOptions: ...

    @abstractmethod
    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        """All rows as a network takes them, and for a table the column that each input encodes.

        Any constant must come from the known rows, which may be none.
        """

    def read(self, path: Path) -> Examples:
        return read_examples(path, "", self.reading())

    def hashes(self, inputs: Inputs) -> Tensor:
        return row_hashes(np.asarray(inputs), 0, "own rows")

    def load(self, data_dir: Path) -> Data:
        parts = [self.read(path) for path in (self.path, self.test, self.public) if path]
        classes, labels = self._labels(parts)
        inputs, persons = reduce(_joined, parts).inputs, None
        if named := [part.persons for part in parts if part.persons is not None]:
            persons = torch.tensor([derive(0, "person", name) for name in np.concatenate(named)])
        hashes = self.hashes(inputs) if persons is None else persons
        private, evaluation, public = self._split(parts, hashes, labels)
        if named:
            evaluation, public = self._other_people(person_codes(*named), private, evaluation, public)
        if not (len(private) and len(evaluation) and len(public)):
            raise InputError(
                f"{(self.test or self.path).name} has too few different rows to hold some out for testing"
            )
        withheld, kept = (
            not (self.public or self.public_rows),
            private[self.kept(labels[private], len(classes))],
        )
        known = public[:0] if withheld and self.under_guarantee else public
        test = torch.cat([evaluation, public])
        sides = (set(labels[rows].tolist()) for rows in (private, test, known))
        caveat = self._caveat(withheld, self._counts_classes(classes, *sides), bool(named))
        encoded, sources = self.encode(inputs, known.numpy())
        rows = Rows(encoded, labels)
        data = self.splits(rows[private], rows[test], torch.arange(len(test)) >= len(evaluation), classes)
        places, tested = np.concatenate([np.asarray(part.places) for part in parts]), parts[bool(self.test)]
        return OwnData(
            *(data.kind, data.private, data.evaluation, data.public, classes),
            own_file=True,
            caveat=caveat,
            withheld=withheld,
            persons=None if persons is None else persons[kept],
            hashes=hashes[kept],
            cells=pd.DataFrame(inputs).iloc[torch.cat([kept, evaluation]).numpy()] if sources else None,
            sources=sources,
            places=places[kept.numpy()],
            evaluation_persons=None if persons is None else persons[evaluation],
            evaluation_places=places[evaluation.numpy()],
            prefixes=(_prefix(parts[0]), _prefix(tested)),
        )

    def _split(self, parts: list[Examples], hashes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The private rows, those for evaluation, and those that are public or else kept for the attacks."""
        files = list(torch.arange(len(labels)).split([len(part) for part in parts]))
        public = files.pop() if self.public else None
        if self.public_rows:
            if self.public_rows >= len(files[-1]):
                raise InputError(
                    f"public_rows must leave some of the {len(files[-1])} rows of {parts[-1].name}"
                )
            public, files[-1] = files[-1][: self.public_rows], files[-1][self.public_rows :]
        private, *test = (rows[hashes[rows].argsort(stable=True)] for rows in files)
        if test:
            held, spare = test[0], place_in_class(labels[test[0]]) % 2 == 1
        else:
            out, spare = _hold_out(hashes[private], labels[private], parts[0].persons is None)
            private, held, spare = private[~out], private[out], spare[out]
        if not self.private_rows:  # That takes the first rows, and files are often sorted by class.
            private = private.sort().values
        return (private, held[~spare], held[spare]) if public is None else (private, held, public)

    def _other_people(
        self, persons: np.ndarray, private: Tensor, evaluation: Tensor, public: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Without the rows of people who are trained on, which would pass for rows of strangers."""
        known = torch.from_numpy(np.isin(persons, persons[private.numpy()]))
        if (self.public or self.public_rows) and known[public].any():  # To drop them would move the scales.
            raise InputError(
                f"some people of {self.path.name} have public rows too; make only whole people public"
            )
        if len(evaluation) and known[evaluation].all():
            raise InputError(
                f"everybody in the test file is also in {self.path.name}; "
                "put all rows in one file and leave out `test`, so that whole people are held out"
            )
        if dropped := int(known[evaluation].sum() + known[public].sum()):
            log.warning("%d test rows are left out, since their people are in %s", dropped, self.path.name)
        return evaluation[~known[evaluation]], public[~known[public]]

    def _labels(self, parts: list[Examples]) -> tuple[tuple[str, ...], Tensor]:
        for part in parts:
            part.refuse_unless_classes()
        given = [np.array(self.classes, object)] if self.classes else [part.labels for part in parts]
        if not self.classes and (self.public or self.public_rows):  # In their spelling.
            given.insert(0, parts[-1].labels[: self.public_rows])
        refuse_similar_labels(classes := classes_of(*given))
        codes = [codes_of(part.labels, classes) for part in parts]
        for part, found in zip(parts, codes, strict=True):
            if found[row := int(found.argmin())] < 0:
                raise InputError(
                    f"{part.where(row)} has the label {quoted([part.labels[row]])}, which is not in classes"
                )
        return classes, torch.from_numpy(np.concatenate(codes))

    def _counts_classes(self, classes: tuple[str, ...], private: set, held: set, known: set) -> bool:
        """Whether a guarantee must leave out the number of classes. It never takes a name from private rows.

        If the trained and the held-out rows each show every class, no one row can decide that number.
        """
        if not self.under_guarantee or self.classes or len(known) == len(classes):
            return False
        numberings = [{str(first + step) for step in range(len(classes))} for first in (0, 1)] + [{"-1", "1"}]
        if set(map(label_key, classes)) in numberings and private == held:
            return True
        raise InputError(
            f"{self.path.name}: a defense with a guarantee cannot take the classes from private rows; "
            'list every label in the data\'s `classes`, as in classes = ["no", "yes"], '
            f"or {GIVE_PUBLIC}, with every class"
        )

    def _caveat(self, withheld: bool, counts_classes: bool, has_persons: bool) -> Notice:
        exposed = {
            "the public rows": not withheld,
            "the held-out rows, which set the scales": withheld and not self.under_guarantee,
            "the file's size and format": True,
            "the number of classes": counts_classes,
            "which classes occur": not (self.classes or self.under_guarantee),
            # Under these, one row decides whether others are kept or mislabelled.
            "the choice of rows by private_rows": self.private_rows,
            "the choice of rows by imbalance": self.imbalance > 1,
            "the choice of rows by mislabelled": self.mislabelled,
        }
        unit = "protects one row and not one person, " * has_persons
        gaps = "; ".join(name for name, used in exposed.items() if used)
        return Notice("not covered", unit + "not covered: {gaps}", gaps=gaps)

    def features(self, table: pd.DataFrame, rules: list[Rule], scale: bool, advice: str) -> Encoded:
        blocks = encode_by(table, rules, scale)
        if self.under_guarantee and scale:
            # A model that cannot see its inputs would make the guarantee look dear, and the attacks weak.
            varying = [
                (name, rule, b) for name, rule, b in zip(table, rules, blocks, strict=True) if np.ptp(b)
            ]
            faint = [name for name, rule, b in varying if rule is None and _is_faint(b)]
            fault = (
                f"{self.path.name}: a network can hardly learn from the columns {quoted(faint)} unscaled, "
                f"and a defense with a guarantee cannot take scales from private rows; {advice}"
            )
            if len(faint) > MOST_FAINT * len(varying):
                raise InputError(fault)
            if faint:
                log.warning("%s", fault)
        return torch.from_numpy(np.hstack(blocks)), [
            name for name, b in zip(table, blocks, strict=True) for _ in b.T
        ]


def _is_faint(values: np.ndarray) -> bool:
    return np.ptp(values) < LEAST_SPAN or values.std() < LEAST_VARIATION * abs(values.mean())


def _prefix(part: Examples) -> str:
    return part.where(0).removesuffix(str(part.places[0]))


def _joined(first: Examples, second: Examples) -> Examples:
    return replace(first, inputs=joined(first, second), labels=np.zeros(len(first) + len(second)))


def _hold_out(hashes: Tensor, labels: Tensor, by_row: bool) -> tuple[Tensor, Tensor]:
    """Of rows in the order of their hashes: which are held out, and which of those are not for evaluation."""
    spare, evaluation = (hashes % HELD_OUT == lot for lot in (0, 1))
    if by_row:  # A small class may draw no evaluation row. Its first is then one, which moves no other row.
        for label in set(labels[~spare].tolist()) - set(labels[evaluation].tolist()):
            evaluation[((labels == label) & ~spare).nonzero()[0]] = True
    return spare | evaluation, spare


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
        return super().hashes(
            np.column_stack([_cell_codes(cells) for _, cells in pd.DataFrame(inputs).items()])
        )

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
        return self.features(table, list(rules.values()), self.scale, advice)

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
        select(table, list(given), self.path.name)
        return dict(
            zip(table.columns[find(given, list(table.columns), column_key)], given.values(), strict=True)
        )


def _cell_codes(cells: pd.Series) -> np.ndarray:
    """A number for each cell that depends on its value alone, and not on how the file spells or types it."""
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_bool_dtype(cells):
        with np.errstate(over="ignore"):
            return np.nan_to_num(cells.to_numpy(np.float32, na_value=np.nan), nan=-np.pi).astype(float) + 0.0
    codes, distinct = pd.factorize(cells)
    return np.array([*(zlib.crc32(label_key(as_text(value)).encode()) for value in distinct), -1.0])[codes]


class Arrays(OwnSource):
    """Your own npz file, with inputs `x` and labels `y`: a table if x has two axes, else images."""

    name: ClassVar[str] = "arrays"
    suffixes: ClassVar[tuple[str, ...]] = (".npz",)

    scale: bool = Field(True, description="False leaves values as they are.")

    @property
    def kind(self) -> DataKind:  # type: ignore[override]
        return "images" if read_arrays(self.path)[0].ndim > 2 else "table"

    def reading(self) -> ReadOptions:
        return ReadOptions()

    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        values = np.asarray(inputs)
        if values.dtype.kind not in "biuf" or not 2 <= values.ndim <= 4:
            raise InputError(
                f"{self.path.name} must hold numbers on 2 to 4 axes, not {values.dtype} {values.shape}"
            )
        advice = f"scale them by constants of your own and set scale = false, or {GIVE_PUBLIC}"
        if values.ndim == 2:
            rules = [rule_of(cells) for _, cells in pd.DataFrame(values[known]).items()]
            return self.features(pd.DataFrame(values), rules, self.scale, advice)
        images = torch.from_numpy(np.ascontiguousarray(channels_first(values), np.float32))
        if not (finite := images.isfinite().flatten(1).all(1)).all():
            raise InputError(f"{self.path.name}, row {int(finite.int().argmin())}: a pixel is not finite")
        if not self.scale:
            return images, []
        if values.dtype != np.uint8 and not len(known):
            return images.asinh(), []
        low, high = (0, 255) if values.dtype == np.uint8 else map(float, images[known].aminmax())
        return images.sub(low).div_((high - low) / 2 or 1).sub_(1).clamp_(-1, 1), []


class ImageFolder(OwnSource):
    """Your own images, in one folder per class."""

    name: ClassVar[str] = "images"

    size: int | None = Field(None, ge=1, le=4096, description="Resize to so many pixels a side.")
    channels: Literal[1, 3] | None = Field(None, description="Unset: 3 if any picture has colour.")

    def reading(self) -> ReadOptions:
        if not self.path.is_dir():
            raise InputError(f"{self.path.name} is not a folder")
        return ReadOptions(size=(self.size, self.size) if self.size else None, channels=self.channels)

    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        pixels = np.asarray(inputs)
        # Two folders must agree on their channels, so there no one picture decides them.
        alone = self.under_guarantee and not (self.channels or self.test or self.public)
        if alone and pixels.shape[3] == 3 and 2 * np.ptp(pixels, axis=3).any((1, 2)).sum() < len(pixels):
            raise InputError(
                f"{self.path.name}: under a guarantee, a few private pictures must not decide that all are "
                "read in colour; set the data's `channels` to 1 or 3"
            )
        return image_rows(pixels, np.empty(0)).inputs, []
