"""Omniglot: many classes with few rows each."""

import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np

from leakgrid.core.data import Rows
from leakgrid.data.download import fetch, mirrors_field, reporting_damage
from leakgrid.data.labelled import LabelledSource, image_rows, place_in_class
from leakgrid.utils.errors import InputError

ARCHIVES = {
    "images_background_small1.zip": "f38eb80f801274ac2b4dff5b24289016bfaba4a7d5bb50deebf27104ad6cb8a4",
    "images_background_small2.zip": "3ccaa407515a8778e5d0861875af38b17e418f301ad5bb3b5a6b65d901a41c7f",
}
SIDE = 28
PRIVATE_DRAWINGS = 14


class Omniglot(LabelledSource):
    """242 handwritten characters, 20 drawings of each (Lake, Salakhutdinov and Tenenbaum).

    Drawings are shrunk to 28 x 28 and made light on dark, as MNIST is. The first 14 of each are private.
    """

    name: ClassVar[str] = "omniglot"
    published: ClassVar[bool] = True

    mirrors: tuple[str, ...] = mirrors_field(
        "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
    )

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        drawings: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for archive, checksum in ARCHIVES.items():
            # Two alphabets are in both archives; keyed by name, they count once.
            for path, pixels in _drawings(fetch(data_dir / self.name / archive, self.mirrors, checksum)):
                drawings["/".join(path.parts[-3:-1])][path.name] = pixels
        classes = tuple(sorted(drawings))
        # Drawer by drawer, so that any leading part of the rows holds every class.
        ordered = sorted(
            (place, label, name)
            for label, character in enumerate(classes)
            for place, name in enumerate(sorted(drawings[character]))
        )
        pixels = np.stack([drawings[classes[label]][name] for _, label, name in ordered])
        rows = image_rows(pixels, np.array([label for _, label, _ in ordered]))
        private = place_in_class(rows.labels) < PRIVATE_DRAWINGS
        if private.all():
            raise InputError(
                f"the archives in {data_dir / self.name} hold too few drawings to leave a test set"
            )
        return rows[private], rows[~private], classes


def _drawings(path: Path) -> list[tuple[PurePosixPath, np.ndarray]]:
    from PIL import Image

    found = []
    with reporting_damage(path), zipfile.ZipFile(path) as archive:
        for name in map(PurePosixPath, archive.namelist()):
            if name.suffix == ".png" and not name.name.startswith("."):
                with archive.open(str(name)) as file, Image.open(file) as image:
                    small = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX)
                found.append((name, 255 - np.asarray(small)))
    if not found:
        raise InputError(f"{path} holds no drawings. Delete it to download it again.")
    return found
