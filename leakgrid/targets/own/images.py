"""Image files, and folders that hold one folder of them per class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from leakgrid.core.errors import InputError
from leakgrid.targets.own.limits import MOST_BYTES, refuse_beyond

SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".pgm",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
}
FORMATS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"]


def class_folders(folder: Path) -> tuple[list[Path], list[str]]:
    """Every image, in the order of its path, and the name of the class folder that it is in."""
    found = [
        (path, child.name)
        for child in sorted(folder.iterdir())
        if child.is_dir()
        for path in sorted(child.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no images in class folders, as in {folder.name}/cat/1.png")
    if loose := [path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES]:
        raise InputError(f"{loose[0]} is in no class folder, so it has no label")
    paths, labels = [path for path, _ in found], [label for _, label in found]
    if {"train"} < {label.lower() for label in labels} <= {"train", "test", "val", "valid", "validation"}:
        raise InputError(f"{folder} holds splits, not classes; give one of the folders inside it")
    return paths, labels


def read_pictures(
    paths: Sequence[Path], size: tuple[int, int] | None = None, channels: int | None = None
) -> np.ndarray:
    """Bytes shaped (rows, height, width, channels), upright. Grey unless some image has colour."""
    if channels is None:
        channels = 1 if all(map(_is_grey, paths)) else 3
    first = _read(paths[0], size, channels)
    refuse_beyond(MOST_BYTES, len(paths) * first.size, "pixel values", f"the set of {len(paths):,} images")
    pixels = np.empty((len(paths), *first.shape), np.uint8)
    for row, path in enumerate(paths):
        picture = _read(path, size, channels)
        if picture.shape != first.shape:
            raise InputError(
                f"{path} is {picture.shape[1]} x {picture.shape[0]} pixels, but {paths[0]} is "
                f"{first.shape[1]} x {first.shape[0]}; give an image size to resize them all to"
            )
        pixels[row] = picture
    return pixels


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None


def _is_grey(path: Path) -> bool:
    with _opened(path) as image:
        return Image.getmodebase(image.mode) == "L" and image.mode != "P"


def _read(path: Path, size: tuple[int, int] | None, channels: int) -> np.ndarray:
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if channels == 1 else "RGB")
        return np.atleast_3d(
            np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image)
        )
