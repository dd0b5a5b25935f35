"""MNIST, the sample of it that ships in the wheel, and Fashion-MNIST, which has the same format."""

import gzip
import hashlib
import logging
import struct
from pathlib import Path
from typing import ClassVar

import numpy as np

from leakgrid.core.data import Rows
from leakgrid.data.download import fetch, mirrors_field, reporting_damage
from leakgrid.data.labelled import SHIPPED, LabelledSource, image_rows
from leakgrid.utils.errors import InputError

DIGITS = tuple("0123456789")
FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)

log = logging.getLogger(__name__)


class MnistSample(LabelledSource):
    """The first 10,000 training and 5,000 test digits of MNIST. Ships with leakgrid."""

    name: ClassVar[str] = "mnist-sample"
    published: ClassVar[bool] = True

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        with np.load(SHIPPED / "mnist-sample.npz") as file:
            train, test = (image_rows(file[f"{s}_images"], file[f"{s}_labels"]) for s in ("train", "test"))
        return train, test, DIGITS


class Mnist(LabelledSource):
    """70,000 handwritten digits (LeCun and Cortes)."""

    name: ClassVar[str] = "mnist"
    published: ClassVar[bool] = True
    classes: ClassVar[tuple[str, ...]] = DIGITS
    checksums: ClassVar[tuple[str, ...]] = (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    )

    mirrors: tuple[str, ...] = mirrors_field("https://ossci-datasets.s3.amazonaws.com/mnist/")

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        folder = data_dir / self.name
        arrays = [self._array(folder, *file) for file in zip(FILES, self.checksums, strict=True)]
        pairs = arrays[:2], arrays[2:]
        for images, labels in pairs:
            if images.ndim != 3 or labels.shape != images.shape[:1] or labels.max() >= len(self.classes):
                raise InputError(f"the images and the labels in {folder} do not belong together")
        return image_rows(*pairs[0]), image_rows(*pairs[1]), self.classes

    def _array(self, folder: Path, name: str, checksum: str) -> np.ndarray:
        # Browsers unpack these files, and some archivers then spell "-idx" as ".idx".
        unpacked = [p for p in (folder / name, folder / name.replace("-idx", ".idx")) if p.is_file()]
        path = unpacked[0] if unpacked else fetch(folder / f"{name}.gz", self.mirrors, checksum)
        with reporting_damage(path, IndexError, struct.error):
            content = path.read_bytes() if unpacked else gzip.decompress(path.read_bytes())
            shape = struct.unpack_from(f">{content[3]}I", content, 4)
            array = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
        if hashlib.sha256(content).hexdigest() != checksum:
            log.warning("%s differs from the published file; it is used as it is.", path)
        return array


class FashionMnist(Mnist):
    """70,000 pictures of clothes in MNIST's format (Zalando Research)."""

    name: ClassVar[str] = "fashion-mnist"
    published: ClassVar[bool] = True  # It is never inherited.
    classes: ClassVar[tuple[str, ...]] = (
        *("T-shirt", "trouser", "pullover", "dress", "coat"),
        *("sandal", "shirt", "sneaker", "bag", "boot"),
    )
    checksums: ClassVar[tuple[str, ...]] = (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    )

    mirrors: tuple[str, ...] = mirrors_field("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/")
