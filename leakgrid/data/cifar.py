"""CIFAR-10 (Krizhevsky, 2009), from its binary version, which holds no pickle."""

import hashlib
import logging
import tarfile
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from leakgrid.core.data import Pictures, Rows
from leakgrid.data.download import fetch, mirrors_field, reporting_damage
from leakgrid.data.labelled import LabelledSource

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
ARCHIVE, FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
CHECKSUM = "013ba16d14ecc4829da62bf2af648ca30f600491ecb3e7f329c827db0dd17522"
"""Of those files, one after another."""
SHAPE = (3, 32, 32)

log = logging.getLogger(__name__)


class Cifar10(LabelledSource):
    """60,000 colour photos of 32 pixels a side, in ten classes (Krizhevsky)."""

    name: ClassVar[str] = "cifar-10"
    published: ClassVar[bool] = True

    mirrors: tuple[str, ...] = mirrors_field("https://www.cs.toronto.edu/~kriz/")

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        path = data_dir / self.name / FOLDER
        if not path.is_dir():
            path = fetch(path.with_name(ARCHIVE), self.mirrors, CHECKSUM, lambda copy: _digest(_files(copy)))
        with reporting_damage(path):
            *train, test = files = _files(path)
            splits = _pictures(b"".join(train)), _pictures(test)
        if _digest(files) != CHECKSUM:
            log.warning("%s differs from the published files; it is used as it is.", path)
        return *splits, CLASSES


def _files(path: Path) -> list[bytes]:
    """From the archive, or from the folder that it unpacks to."""
    if path.is_dir():
        return [(path / name).read_bytes() for name in FILES]
    try:
        with tarfile.open(path) as archive:
            found = {
                Path(each.name).name: file.read() for each in archive if (file := archive.extractfile(each))
            }
        return [found[name] for name in FILES]
    except (tarfile.TarError, KeyError) as error:
        raise ValueError("it does not hold the six batches") from error


def _digest(files: list[bytes]) -> str:
    return hashlib.sha256(b"".join(files)).hexdigest()


def _pictures(content: bytes) -> Pictures:
    """Each record is a label, and then the pixels."""
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + np.prod(SHAPE))
    if records[:, 0].max() >= len(CLASSES):
        raise ValueError("a label is none of the ten classes")
    return Pictures(torch.tensor(records[:, 1:]).view(-1, *SHAPE), torch.tensor(records[:, 0]).long())
