"""Image files, and folders that hold one folder of them per class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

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


def read_images(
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
    if not pixels.any():
        raise InputError(
            f"{paths[0]} and all the other images read as black, as when they are drawn in transparency "
            "alone or hold 8-bit values in 16 bits; save them as plain 8-bit images"
        )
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
        if image.mode == "P":  # GIF and PNG optimisers keep grey in a palette.
            return not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        return Image.getmodebase(image.mode) == "L"


def _read(path: Path, size: tuple[int, int] | None, channels: int) -> np.ndarray:
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            raise ValueError("its pixels are floats, of no set range; save it in 8 or 16 bits, or as npz")
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image
        return np.atleast_3d(np.asarray(image))
