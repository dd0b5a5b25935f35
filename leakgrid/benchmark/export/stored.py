"""A stored model, put together again from its record: its network, its output defenses and its raw rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from leakgrid.benchmark.export.encoder import Column, Encoder, PictureEncoder
from leakgrid.benchmark.grid import read_grid
from leakgrid.benchmark.loading import Loader
from leakgrid.benchmark.store import Store
from leakgrid.core.capabilities import Predictor
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data
from leakgrid.core.defense import OutputDefense
from leakgrid.core.model import Model, in_batches
from leakgrid.core.record import Record, Training
from leakgrid.core.stage import Context
from leakgrid.core.target import Target
from leakgrid.data.arrays import Arrays
from leakgrid.data.own import OwnData
from leakgrid.data.table import TableFile
from leakgrid.readers.arrays import image_axes
from leakgrid.readers.encoding import numbers_of
from leakgrid.readers.names import as_text, column_key, quoted
from leakgrid.readers.persons import identifiers
from leakgrid.utils.errors import InputError

AGAIN = "run the grid again"
TOLERANCE, TRIALS = 1e-3, 16
FROM_0_TO_1 = Column("pixels", 0.5, 0.5)


@dataclass(frozen=True)
class StoredModel:
    cell: Cell
    data: Data
    model: Model
    """Behind its output defenses, on the data's own inputs."""
    frozen: nn.Module | None
    """What comes before the model's network, if that is a head."""
    columns: list[Column]
    """For pictures, the one rule of their pixels."""
    rows: dict[str, np.ndarray] | np.ndarray
    """The evaluation rows as a user holds them: by column, if the columns have names."""

    @classmethod
    def of(cls, folder: Path, record: Record, data_dir: str | Path | None) -> Self:
        training, store = cast(Training, record.training), Store(folder)
        try:
            (cell, *_) = read_grid(training.grid | {"attacks": "loss", "seeds": record.seed}).cells
        except InputError as error:
            raise InputError(f"the model cannot be built again ({error}); {AGAIN}") from error
        target = cast(Target, cell.target)
        _refuse_what_no_file_holds(cell, target)
        if not all(key in store for key in (training.weights, training.answers)):
            raise InputError(f"the model is missing from {store.folder}, or damaged; {AGAIN}")
        with Loader(data_dir, store.folder, "cpu", reuse_answers=False) as loader:
            if (data := loader.data(cell)).digest != training.data:
                raise InputError(f"the data of {record.target} has changed since the run; {AGAIN}")
            context = Context(data, {"model": store.load(training.weights)}, torch.device("cpu"))
            model, raw = loader.source(cell).as_a(Predictor).serve(context), loader.unprepared(cell)
        stored = cls(cell, data, model, target.frozen_part(), *_raw_rows(target, raw))
        if differing := stored.differing(store.load(training.answers).tensors["answers"]):
            raise InputError(
                f"built again, the model answers {differing:,} evaluation rows otherwise than in the run, "
                f"so its code has changed or its answers are random; {AGAIN}"
            )
        return stored

    @property
    def has_pictures(self) -> bool:
        return cast(Target, self.cell.target).data.kind == "images"

    @property
    def network(self) -> nn.Module:
        """From encoded rows to logits."""
        return nn.Sequential(self.frozen, self.model.network) if self.frozen else self.model.network

    def encoder(self) -> nn.Module:
        if self.has_pictures:
            return PictureEncoder(self.columns[0], image_axes(cast(np.ndarray, self.rows).shape[1:]))
        return Encoder(self.columns)

    def differing(self, answers: Tensor, tolerance: float = TOLERANCE) -> int:
        """How many of these answers, for the first evaluation rows, are not the model's.

        A score at the edge of a rounding or of a tie may fall to either side.
        """
        inputs = self.data.evaluation[: len(answers)].inputs
        scores, draws = in_batches(self.model.probabilities, inputs), torch.Generator().manual_seed(0)
        signs = torch.randint(-1, 2, (TRIALS, *scores.shape), generator=draws)
        nudges = tolerance / 100 * torch.cat([torch.zeros(1, *scores.shape), signs])
        gaps = [(self.model.defended(scores + nudge, inputs) - answers).abs().amax(1) for nudge in nudges]
        return int((~(torch.stack(gaps) <= tolerance).any(0)).sum())


def _refuse_what_no_file_holds(cell: Cell, target: Target) -> None:
    if target.finished:
        raise InputError("leakgrid did not train this model, so its weights are yours already")
    if target.data.kind not in ("images", "table"):
        raise InputError(f"only models of tables and pictures can be exported, and {target.label} reads text")
    for owner, output in (
        *((cell.training, o) for o in cell.training.outputs),
        *((o, o) for o in cell.outputs),
    ):
        if not isinstance(output, OutputDefense):
            why = "learns from the training rows" if output.reads_members else "keeps a secret or a state"
            raise InputError(
                f"no file can hold {owner.name}: the filter on its answers {why}, which the file would give "
                "away, and without that filter it is not the model that was measured"
            )


def _raw_rows(target: Target, data: Data) -> tuple[list[Column], Any]:
    source = target.data
    if isinstance(source, TableFile | Arrays) and isinstance(data, OwnData):
        if data.cells is not None:
            table = data.cells[-len(data.evaluation) :]
            columns = [
                Column.of(name, rule, source.scale) for name, rule in zip(table, data.rules, strict=True)
            ]
            if data.withheld and (named := _private_identifiers(source, data.cells, columns)):
                raise InputError(
                    f"{quoted(named)} differs in nearly every row, so the file would list private values "
                    f"as categories; remove the column from the table, and {AGAIN}"
                )
            cells = {c.name: _cells(cells, c) for c, (_, cells) in zip(columns, table.items(), strict=True)}
            return columns, cells if isinstance(source, TableFile) else np.stack([*cells.values()], 1)
        pictures = np.asarray(source.read(source.test or source.path).inputs)[data.evaluation_places]
        rule = Column.of("pixels", data.rules[0], source.scale)
        return [rule], pictures if pictures.dtype == np.uint8 else pictures.astype(rule.dtype)
    inputs = data.evaluation.inputs.numpy()
    if source.kind == "images":
        return [FROM_0_TO_1], (inputs + 1) / 2
    return [Column(str(place)) for place in range(inputs.shape[1])], inputs


def _private_identifiers(source: TableFile | Arrays, table: pd.DataFrame, columns: list[Column]) -> list[str]:
    given = set(map(column_key, getattr(source, "categories", ())))
    words = {column.name for column in columns if column.categories and column_key(column.name) not in given}
    return [name for name in identifiers(table) if name in words]


def _cells(cells: pd.Series, column: Column) -> np.ndarray:
    if column.categories is None:
        with np.errstate(over="ignore"):
            return numbers_of(cells).astype(column.dtype)
    return np.array(
        ["" if pd.isna(cell) else cell if isinstance(cell, str) else as_text(cell) for cell in cells], object
    )
