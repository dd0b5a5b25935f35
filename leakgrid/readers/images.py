"""Image files, and folders that hold one folder of them per class."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from math import prod
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from leakgrid.readers.limits import MOST_BYTES, refuse_beyond
from leakgrid.utils.errors import InputError

FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".pbm", ".pgm", ".pnm", ".ppm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
}
SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
UNREAD = {".heic", ".heif", ".jp2", ".jxl", ".dcm"}
"""Images all the same, so skipping them would lose rows."""
HIDDEN = (".", "__MACOSX", "@eaDir")
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
IMAGES_AT_ONCE, BYTES_AT_ONCE = 64, 2**24
Resize = Callable[[Image.Image], Any]


@dataclass(frozen=True)
class Picture:
    source: Path | bytes
    """A file, or its content."""
    name: str
    """Where the user finds it."""


def class_folders(folder: Path) -> tuple[list[Path], list[str]]:
    """Every image, in the order of its path, and the name of the class folder that it is in."""
    listed = [
        (path, child.name)
        for child in sorted(folder.iterdir())
        if child.is_dir()
        for path in sorted(child.rglob("*"))
        if not any(part.startswith(HIDDEN) for part in path.relative_to(folder).parts)
    ]
    for path, _ in listed:
        if path.suffix.lower() in UNREAD:
            raise InputError(f"{path} is in a format that is not read; convert it to PNG or JPEG")
        if path.is_symlink() and path.is_dir():
            raise InputError(f"{path} links to a folder, which is not followed; link to its files instead")
    found = [(path, label) for path, label in listed if path.suffix.lower() in SUFFIXES and not path.is_dir()]
    if not found:
        raise InputError(f"{folder} holds no images in class folders, as in {folder.name}/cat/1.png")
    if loose := [path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES]:
        raise InputError(f"{loose[0]} is in no class folder, so it has no label")
    paths, labels = [path for path, _ in found], [label for _, label in found]
    names = {label.lower() for label in labels}
    nested = all(path.parent.parent != folder for path in paths)
    if names <= SPLITS and (nested or (len(names) > 1 and names & {"train", "training"})):
        raise InputError(f"{folder} holds splits, not classes; give one of the folders inside it")
    if nested and len(names) == 1:
        raise InputError(f"{folder} holds one folder, not one per class; give {folder / labels[0]}")
    return paths, labels


@dataclass(frozen=True)
class ImageFiles:
    """Stands for bytes shaped (rows, height, width, channels), which are decoded when they are asked for."""

    pictures: np.ndarray
    row_shape: tuple[int, ...]
    first: str
    """The picture that showed that shape."""
    resize: Resize | None = None

    @classmethod
    def of(
        cls, pictures: Sequence[Picture], resize: Resize | None = None, channels: int | None = None
    ) -> Self:
        """Upright, and grey unless some picture has colour."""
        channels = channels or (1 if all(map(_is_grey, pictures)) else 3)
        shape = _read(pictures[0], resize, channels).shape
        found = cls(np.array(pictures, object), shape, pictures[0].name, resize)
        if not any(_read(picture, resize, channels).any() for picture in pictures):
            raise InputError(
                f"{found.first} and all the other images read as black, as when they are drawn in "
                "transparency alone or hold 8-bit values in 16 bits; save them as plain 8-bit images"
            )
        return found

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.pictures), *self.row_shape

    def __getitem__(self, index: Tensor | slice) -> Self:
        return replace(self, pictures=self.pictures[index if isinstance(index, slice) else index.numpy()])

    def __add__(self, other: Self) -> Self:
        return replace(self, pictures=np.concatenate([self.pictures, other.pictures]))

    def read(self) -> np.ndarray:
        refuse_beyond(MOST_BYTES, prod(self.shape), "pixel values", f"the set of {self.shape[0]:,} images")
        pixels = np.empty(self.shape, np.uint8)
        for row, picture in enumerate(self.pictures):
            found = _read(picture, self.resize, self.shape[3])
            if found.shape != self.row_shape:
                raise InputError(
                    f"{picture.name} is {found.shape[1]} x {found.shape[0]} pixels, but {self.first} is "
                    f"{self.shape[2]} x {self.shape[1]}; give an image size to resize them all to"
                )
            pixels[row] = found
        return pixels

    def batches(self) -> Iterator[np.ndarray]:
        size = max(1, min(IMAGES_AT_ONCE, BYTES_AT_ONCE // prod(self.row_shape)))
        return (self[first : first + size].read() for first in range(0, self.shape[0], size))

    def to(self, device: torch.device) -> Tensor:
        """With the channels before the height."""
        return torch.from_numpy(self.read()).permute(0, 3, 1, 2).contiguous().to(device)


def to_size(size: tuple[int, int] | None) -> Resize | None:
    """For a height and a width."""
    return size and methodcaller("resize", size[::-1], Image.Resampling.BILINEAR)


def files(paths: Iterable[Path]) -> list[Picture]:
    return [Picture(path, str(path)) for path in paths]


def sizes_of(pictures: Iterable[Picture]) -> set[tuple[int, int]]:
    """Each width and height that occurs, once the pictures are upright."""
    found = set()
    for picture in pictures:
        with _opened(picture) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation, 1) in range(5, 9)
            found.add(image.size[::-1] if turned else image.size)
    return found


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    Image.init()
    source = BytesIO(picture.source) if isinstance(picture.source, bytes) else picture.source
    try:
        with Image.open(source, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{picture.name} cannot be read as an image: {error}") from None


def _is_grey(picture: Picture) -> bool:
    with _opened(picture) as image:
        if image.mode == "P":  # GIF and PNG optimisers keep grey in a palette.
            return not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        return Image.getmodebase(image.mode) == "L"


def _read(picture: Picture, resize: Resize | None, channels: int) -> np.ndarray:
    with _opened(picture) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floats, of no set range; save it in 8 or 16 bits, or as npz")
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if channels == 1 else "RGB")
        return np.atleast_3d(np.asarray(resize(image) if resize else image))
