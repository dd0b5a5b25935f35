"""A run's data and given models. Data sets are not kept, so that memory does not grow with the grid."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, cast

from leakgrid.benchmark.catalog import DATA
from leakgrid.core.cell import Cell
from leakgrid.core.component import is_built_in
from leakgrid.core.data import Data
from leakgrid.core.networks import declares
from leakgrid.core.source import ModelSource
from leakgrid.core.target import DataSource, Target
from leakgrid.games.registry import game_of
from leakgrid.readers.code import user_code
from leakgrid.targets.given.language_source import GivenLanguageSource
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.loaded_language import LoadedLanguageModel
from leakgrid.targets.given.source import GivenSource
from leakgrid.targets.given.target import Given
from leakgrid.targets.trained.language_models import TextTarget
from leakgrid.targets.trained.source import TrainedLanguageSource, TrainedSource
from leakgrid.targets.watched.target import NO_DATA, Watched, WatchedSource
from leakgrid.utils.devices import local_device
from leakgrid.utils.errors import InputError
from leakgrid.utils.keyed_files import noting_files


@dataclass(frozen=True)
class DataHandle:
    """A data set, known by its digest and loaded only if it is needed."""

    digest: str
    load: Callable[[], Data]


class Loader(ExitStack):
    def __init__(self, data_dir: str | Path | None, store: Path, device: str, reuse_answers: bool) -> None:
        super().__init__()
        if data_dir is not None and Path(data_dir).is_file():
            raise InputError(f"the data folder {data_dir} is a file")
        self._store, self._device, self._reuse_answers = store, device, reuse_answers
        self._loaded = lru_cache(maxsize=2)(lambda source: _load(source, data_dir))
        self._latest: tuple[tuple[DataSource, str, object], Data] | None = None
        self._given: dict[Given, LoadedModel] = {}
        self._languages: dict[Given, LoadedLanguageModel] = {}

    def __enter__(self) -> Self:
        self.enter_context(noting_files(self._store))
        return self

    def named(self, name: str) -> Data:
        return self._loaded(DATA[name]())

    def loaded(self, given: Given, seed: int) -> LoadedModel:
        """Once, whatever the seeds: the first of them draws the rows that a budget covers."""
        if given not in self._given:
            loaded = LoadedModel(given, seed, self._store, self._device, self._reuse_answers)
            self._given[given] = self.enter_context(loaded)
        return self._given[given]

    def language(self, given: Given, seed: int) -> LoadedLanguageModel:
        if given not in self._languages:
            loaded = LoadedLanguageModel(given, seed, local_device(self._device), self._reuse_answers)
            self._languages[given] = self.enter_context(loaded)
        return self._languages[given]

    def data(self, cell: Cell) -> Data:
        if isinstance(target := cell.target, Given):
            return (self.language if target.language else self.loaded)(target, cell.seed).data
        if isinstance(target, Watched):
            return NO_DATA
        assert isinstance(target, Target)
        plant = None if target.finished else game_of(cell.attack).planting(cell)
        source = _source_of(cell)
        key = source, json.dumps(target.prepare_key()), plant
        if self._latest is None or self._latest[0] != key:
            loaded, published = self._loaded(source), declares(source, "published")
            # What follows from a user's rows stays with the results. The rest serves every run.
            folder = _user_cache() / "features" if published else self._store
            data = target.precompute(target.prepare(loaded), folder, local_device(self._device))
            # Set last, so that no step which builds the data anew can lose them.
            marks: dict[str, Any] = {"published": published, "withheld": loaded.withheld}
            self._latest = key, replace(plant(data) if plant else data, **marks)
        return self._latest[1]

    def unprepared(self, cell: Cell) -> Data:
        """A trained target's data, as its source gives it."""
        return self._loaded(_source_of(cell))

    def source(self, cell: Cell) -> ModelSource:
        if isinstance(cell.target, Given) and cell.target.language:
            return GivenLanguageSource(cell, self.language(cell.target, cell.seed))
        if isinstance(cell.target, Given):
            return GivenSource(cell, self.loaded(cell.target, cell.seed))
        if isinstance(cell.target, Watched):
            return WatchedSource(cell, cell.target)
        assert isinstance(cell.target, Target)
        target = cell.target.for_clipping() if cell.training.clips_rows else cell.target
        if isinstance(target, TextTarget):
            return TrainedLanguageSource(cell, target)
        return TrainedSource(cell, target)

    def handle(self, cell: Cell) -> DataHandle:
        digest = self.data(cell).digest

        def load() -> Data:
            # A result must not be stored under the key of other rows.
            if self.data(cell).digest != digest:
                raise RuntimeError(f"the data of {cell.target.label} changed during the run")
            return self.data(cell)

        return DataHandle(digest, load)


def _source_of(cell: Cell) -> DataSource:
    target = cast(Target, cell.target)
    return (
        target.data.for_guarantee() if cell.training.gives_guarantee and not target.finished else target.data
    )


def _user_cache() -> Path:
    import pooch

    return Path(pooch.os_cache("leakgrid"))


def _load(source: DataSource, data_dir: str | Path | None) -> Data:
    folder = Path(data_dir or os.environ.get("LEAKGRID_DATA_DIR") or _user_cache())
    if is_built_in(type(source)):
        return source.load(folder)
    with user_code(f"loading {source.name}"):
        if not isinstance(data := source.load(folder), Data):
            raise InputError(f"{source.name}: load must return Data, not {type(data).__name__}")
    return data
