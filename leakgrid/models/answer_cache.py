"""A model's answers on disk, row by row, so that none has to be paid for twice."""

import hashlib
import io
import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from leakgrid.models.outputs.answers import Answers
from leakgrid.readers.examples import Inputs
from leakgrid.utils.files import write_atomically
from leakgrid.utils.hashing import keyed_digests

DAMAGED = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
PREDICTED = "said"
"""The name of the predicted labels in the files that users have stored."""


class AnswerCache:
    """One npz file for each batch of answers. A damaged file counts as missing.

    Without `reuse`, those of earlier runs are never read, and the first new answers replace them.
    """

    def __init__(self, folder: Path, reuse: bool = True) -> None:
        self._folder, self._outdated = folder, not reuse
        self._batches: list[Answers] = []
        self._places: dict[int, tuple[int, int]] = {}
        self._unsaved: list[tuple[np.ndarray, Answers]] = []
        for path in sorted(folder.glob("[!.]*.npz")) if reuse else ():
            with suppress(*DAMAGED), np.load(path) as batch:
                classes = json.loads(batch["classes"].item())
                self._remember(batch["rows"], Answers(batch["values"], classes, batch.get(PREDICTED)))
        self.unchecked = bool(self._places)
        """Whether it holds answers of an earlier run, which may have been another model's."""

    def holds(self, keys: np.ndarray) -> np.ndarray:
        return np.array([key in self._places for key in keys.tolist()], bool)

    def answers(self, keys: np.ndarray) -> Answers:
        batches, rows = np.array([self._places[key] for key in keys.tolist()]).T
        order = batches.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)
        parts = [self._batches[batches[group[0]]][rows[group]] for group in groups]
        return Answers.joined(parts)[order.argsort()]

    def add(self, keys: np.ndarray, answers: Answers) -> None:
        self._remember(keys, answers)
        if not pd.isna(answers.values).any():  # The server may be repaired, so a NaN is not stored.
            self._unsaved.append((keys, answers))

    def save(self) -> None:
        if not self._unsaved:
            return
        if self._outdated:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._outdated = False
        batch_keys, batches = zip(*self._unsaved, strict=True)
        keys, answers = np.concatenate(batch_keys), Answers.joined(batches)
        given = {"values": answers.values}
        if answers.predicted is not None:
            given[PREDICTED] = answers.predicted
        arrays: dict = {name: a.astype(str) if a.dtype == object else a for name, a in given.items()}
        classes = None if answers.classes is None else np.array(answers.classes).tolist()
        np.savez(content := io.BytesIO(), rows=keys, classes=json.dumps(classes), **arrays)
        name = f"{hashlib.sha256(keys.data).hexdigest()[:24]}.npz"
        write_atomically(self._folder / name, content.getvalue())
        self._unsaved = []

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._batches, self._places, self._unsaved = [], {}, []

    def _remember(self, keys: np.ndarray, answers: Answers) -> None:
        self._places |= {key: (len(self._batches), row) for row, key in enumerate(keys.tolist())}
        self._batches.append(answers)


def row_keys(inputs: Inputs) -> np.ndarray:
    """64 bits for each row, which follow its values, their types and the names of its columns."""
    if not isinstance(inputs, pd.DataFrame) and inputs.dtype.kind in "biuf":
        layout, rows = f"{inputs.dtype}{inputs.shape[1:]}", inputs
    else:
        table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs.reshape(len(inputs), -1))
        layout = repr(table.dtypes.to_dict())
        rows = np.column_stack([_cell_keys(cells) for _, cells in table.items()])
    digests = keyed_digests(rows, hashlib.sha256(layout.encode()).digest(), 8)
    return np.frombuffer(b"".join(digests), np.uint64)


def _cell_keys(cells: pd.Series) -> np.ndarray:
    if not (isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf"):
        cells = pd.Series(list(map(repr, cells.tolist())), dtype=object)  # 1 and "1" must differ.
    return pd.util.hash_array(cells.to_numpy())
