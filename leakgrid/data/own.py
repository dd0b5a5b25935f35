"""How a user's own rows become the data of a grid: their classes, and their split.

An epsilon is to hold for the user's file, so a row's own inputs decide where it goes. Under a guarantee, no
private row decides anything about another: constants come from settings, or from rows declared public.
"""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, model_validator
from torch import Tensor

from leakgrid.core.component import UserPath
from leakgrid.core.data import Data, Pictures, Pixels, Rows
from leakgrid.core.notice import Notice
from leakgrid.core.target import PrivateSource
from leakgrid.data.labelled import ClassificationSource, place_in_class
from leakgrid.readers.encoding import Rule
from leakgrid.readers.examples import Examples, Inputs, ReadOptions, joined, read_examples
from leakgrid.readers.names import (
    classes_of,
    codes_of,
    label_key,
    quoted,
    refuse_similar_labels,
)
from leakgrid.readers.persons import person_codes
from leakgrid.utils.errors import InputError
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.seeds import derive

HELD_OUT = 6
"""Without a test file, about one row in so many is for the attacks, and as many are for evaluation."""
GIVE_PUBLIC = "give the data a `public` file of rows that anyone may see"

log = logging.getLogger(__name__)


class Encoded(NamedTuple):
    inputs: Tensor | Pixels
    """All rows, as a network takes them."""
    sources: Sequence[object] = ()
    """For a table, the column that each input encodes."""
    rules: Sequence[Rule] = ()
    """How each column was encoded, or else all the pixels of an array."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnData(Data):
    """For finished weights, whose non-members are the evaluation rows, it says where those stand too."""

    rules: Sequence[Rule]
    evaluation_places: np.ndarray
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
        """Any constant must come from the known rows, which may be none."""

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
        withheld = not (self.public or self.public_rows)
        kept = private[self.kept(labels[private], len(classes))]
        known = public[:0] if withheld and self.under_guarantee else public
        test = torch.cat([evaluation, public])
        sides = (set(labels[rows].tolist()) for rows in (private, test, known))
        caveat = self._caveat(withheld, self._counts_classes(classes, *sides), bool(named))
        encoded, sources, rules = self.encode(inputs, known.numpy())
        rows = Rows(encoded, labels) if isinstance(encoded, Tensor) else Pictures(encoded, labels)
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
            rules=rules,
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
