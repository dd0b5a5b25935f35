"""A run's records: the one source of every table and picture, stored as `records.json`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from leakgrid.core.metric import Metric
from leakgrid.core.notice import joined
from leakgrid.core.record import Record
from leakgrid.reports.blocks import Section, Table
from leakgrid.reports.boards import Entry, applicable, entries_of
from leakgrid.reports.folder import RECORDS, write_result
from leakgrid.reports.migration import migrated
from leakgrid.stats.intervals import Interval
from leakgrid.utils.errors import InputError

FORMAT = 2
KEYS = ["target", "defense", "attack", "seed", "status"]
LEADING = [*KEYS, "accuracy", "epsilon", "queries", "seconds", "evidence"]
TRAILING = ["delta", "accountant", "epsilon_caveat", "game", "access", "knowledge", "reason"]
PROTOCOL = "protocol"
DAMAGE = UnicodeError, json.JSONDecodeError, AttributeError, KeyError, TypeError, ValidationError


@dataclass(frozen=True)
class Sheet:
    """A CSV file that a game adds to the results folder."""

    file: str
    leading: tuple[str, ...]
    """Its first columns."""
    frame: Callable[["Results"], pd.DataFrame | None]


@dataclass(frozen=True)
class Question:
    """All that reports know of a game: what it asks of a model, and the figures that answer it."""

    game: str
    title: str
    scale: str
    metric: Metric
    """Boards rank by this one."""
    metrics: Sequence[Metric]
    section: Callable[["Results"], Section]
    about_records: bool = False
    """It tells the rows that were trained on from the others, so copies of rows would blind it."""
    pictures: Sequence[str] = ()
    """Tensors of the evidence and the answers that TensorBoard may show."""
    from_other_games: Callable[[Sequence[Record]], list[Record]] | None = None
    """From the records of other games, those that answer this question too."""
    beside: Sequence[Metric] = ()
    """Figures that the first screen shows after the leakage."""
    model_free: Metric | None = None
    """What `metric` comes to with no model at all."""
    tables: Callable[["Results"], list[Table]] = lambda _: []
    """More for the first screen of a given model."""
    sheets: Sequence[Sheet] = ()
    paired: Callable[[Record, Record], Interval | None] = lambda *_: None
    """The difference in `metric` between two given models, taken row by row."""
    by_group: Callable[[Record], Mapping[tuple[str, str], Interval]] = lambda _: {}
    """`metric` within each of the user's groups, by column and value."""
    contradicts: Callable[[Record], bool] = lambda record: record.refutes_its_guarantee
    """Its figures are beyond what the record's guarantee allows."""
    on_scorecard: Sequence[Metric] = ()
    """Figures that the scorecard shows after `metric`."""
    query_cost: Metric | None = None
    """The queries that an attack needed to reach its goal. One that fell short gives no figure."""

    def answers(self, records: Sequence[Record]) -> list[Record]:
        others = [record for record in records if record.game != self.game]
        own = [record for record in records if record.game == self.game]
        return own + self.from_other_games(others) if self.from_other_games else own


@dataclass(frozen=True)
class Results:
    folder: Path
    title: str
    records: list[Record]
    questions: Sequence[Question]
    command: tuple[str, ...] = ()
    """The arguments that leakgrid was given. Empty for a run from Python."""
    is_audit: bool = False
    """Its attacks and its rows are chosen by options, and not in a grid."""
    ceilings: Mapping[str, float] = field(default_factory=dict)
    """For the report. The gate stores them."""
    floors: Mapping[str, float] = field(default_factory=dict)
    published: pd.DataFrame | None = None
    """The published scorecard of the protocol that the records follow."""
    sections: Sequence[Callable[["Results"], Section | None]] = ()
    """What defenses and targets add to the report, after the games."""

    @classmethod
    def read(cls, folder: Path, questions: Sequence[Question]) -> "Results":
        path = folder / RECORDS
        try:
            stored = json.loads(path.read_bytes())
            stored = migrated(stored) if stored["format"] == 1 else stored
            if stored["format"] != FORMAT:
                raise InputError(f"{path} was written by a newer leakgrid (format {stored['format']})")
            records = [Record.model_validate(record) for record in stored["records"]]
            command = tuple(map(str, stored["command"]))
            return cls(folder, stored["title"], records, questions, command, stored["is_audit"])
        except OSError as error:
            raise InputError(f"{folder} holds no results: {path.name} cannot be opened") from error
        except DAMAGE as error:
            raise InputError(f"{path} is damaged; run the same grid again to rebuild it") from error

    def write(self) -> None:
        records = [record.model_dump(mode="json") for record in self.records]
        stored = {"format": FORMAT, "title": self.title, "command": self.command, "is_audit": self.is_audit}
        write_result(self.folder, RECORDS, json.dumps(stored | {"records": records}, allow_nan=False))

    def csv(self) -> str:
        return self.frame().map(_inert).to_csv(index=False)

    def located(self) -> list[Record]:
        """The records with paths that hold outside their folder."""
        paths = (record.model_dump(include={"evidence", "answers"}) for record in self.records)
        return [
            record.model_copy(update={key: path and str(self.folder / path) for key, path in own.items()})
            for record, own in zip(self.records, paths, strict=True)
        ]

    def trained(self) -> "Results":
        """Those of the models that have a control to be read against."""
        return replace(self, records=[record for record in self.records if not record.is_given])

    def of_game(self, game: str) -> list[Record]:
        question = next(question for question in self.questions if question.game == game)
        return applicable(question.answers(self.records))

    def entries(self, game: str) -> list[Entry]:
        return entries_of(self.of_game(game))

    def tensors(self, path: str | None) -> dict[str, Tensor]:
        """A record's `evidence` or `answers`. Empty when the folder was copied without its store."""
        return stored_tensors(path and self.folder / path)

    def frame(self) -> pd.DataFrame:
        declared = [m.column for question in self.questions for m in question.metrics if not m.optional]
        others = sorted({key for record in self.records for key in record.metrics} - {*LEADING, *declared})
        last = [*TRAILING, *[PROTOCOL] * any(record.protocol for record in self.records)]
        frame = pd.DataFrame(map(_row, self.records), columns=[*LEADING, *declared, *others, *last])
        return frame.astype({"epsilon": float, "queries": float, "seconds": float, "delta": float})


def stored_tensors(path: str | Path | None) -> dict[str, Tensor]:
    try:
        return load_file(path) if path and Path(path).is_file() else {}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged; run the grid or the audit again to rebuild it") from error


def sheet_csv(frame: pd.DataFrame) -> str:
    text = {
        name: cells.map({value: _inert(value) for value in cells.unique()})
        for name, cells in frame.items()
        if cells.dtype.kind not in "biuf" and cells.str.contains(r"^[-=+@\t\r]", na=False).any()
    }
    return frame.assign(**text).to_csv(index=False)


def _row(record: Record) -> dict[str, Any]:
    row = record.metrics | dict(record) | {"reason": str(record.reason) if record.reason else record.warning}
    if guarantee := record.guarantee:
        row |= dict(guarantee) | {"epsilon_caveat": joined(guarantee.caveat, ", ")}
    return row


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula, and whole numbers from gaining a ".0"."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else value
