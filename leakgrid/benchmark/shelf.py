"""Data sets, loaded on demand and not kept, so that memory does not grow with the grid."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from leakgrid.core.data import Data
from leakgrid.core.target import DataSource, Target


@dataclass(frozen=True)
class Shelved:
    """A data set, known by its digest and loaded only if it is needed."""

    digest: str
    load: Callable[[], Data]


class DataShelf:
    def __init__(self, data_dir: Path) -> None:
        self._loaded = lru_cache(maxsize=2)(lambda source: source.load(data_dir))
        self._latest: tuple[tuple[DataSource, str], Data] | None = None

    def source(self, source: DataSource) -> Data:
        return self._loaded(source)

    def __getitem__(self, target: Target) -> Data:
        key = target.data, json.dumps(target.reading())
        if self._latest is None or self._latest[0] != key:
            self._latest = key, target.prepare(self.source(target.data))
        return self._latest[1]

    def shelved(self, target: Target) -> Shelved:
        digest = self[target].digest

        def load() -> Data:
            # A result must not be stored under the key of other rows.
            if self[target].digest != digest:
                raise RuntimeError(f"{target.data.label} changed during the run")
            return self[target]

        return Shelved(digest, load)
