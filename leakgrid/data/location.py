"""The Location table of Shokri et al. (2017), made from Yang et al.'s Foursquare check-ins."""

import hashlib
import tarfile
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from leakgrid.core.data import DataKind, Rows
from leakgrid.data.download import fetch, mirrors_field, reporting_damage
from leakgrid.data.labelled import LabelledSource
from leakgrid.utils.seeds import generator

CHECKSUM = "2ca8f7fc231251e089823e44d39f2d1eed124574cc351c7f80368cfe631dd718"
"""Of the table inside the archive."""
TEST_SHARE = 0.4


class Location(LabelledSource):
    """Which of 446 kinds of place 5,010 people visited, in 30 classes (Shokri et al.). 60% are private."""

    name: ClassVar[str] = "location"
    published: ClassVar[bool] = True
    kind: ClassVar[DataKind] = "table"

    mirrors: tuple[str, ...] = mirrors_field(
        "https://raw.githubusercontent.com/privacytrustlab/datasets/master/"
    )

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        path = fetch(data_dir / self.name / "dataset_location.tgz", self.mirrors, CHECKSUM, _digest)
        with reporting_damage(path):
            table = np.loadtxt(_text(path).decode().splitlines(), np.float32, delimiter=",", quotechar='"')
        classes, labels = np.unique(table[:, 0], return_inverse=True)
        rows = Rows(torch.from_numpy(table[:, 1:]), torch.from_numpy(labels))
        rows = rows[torch.randperm(len(rows), generator=generator(0, self.name))]
        test = round(TEST_SHARE * len(rows))
        return rows[test:], rows[:test], tuple(f"{number:.0f}" for number in classes)


def _text(path: Path) -> bytes:
    try:
        with tarfile.open(path) as archive:
            table = archive.extractfile("bangkok")
            return table.read() if table else b""
    except (tarfile.TarError, KeyError) as error:
        raise ValueError("it does not hold the table") from error


def _digest(path: Path) -> str:
    return hashlib.sha256(_text(path)).hexdigest()
