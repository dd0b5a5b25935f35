"""Portraits: AT&T's, which anyone can download, and the Pilot Parliaments Benchmark, which is not public."""

import hashlib
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field

from leakgrid.core.data import Data, Rows
from leakgrid.data.download import fetch, mirrors_field, reporting_damage
from leakgrid.data.labelled import LabelledSource, image_rows, place_in_class
from leakgrid.readers.names import as_text, label_key, unlabelled
from leakgrid.readers.tables import read_table
from leakgrid.utils.errors import InputError
from leakgrid.utils.images import resize
from leakgrid.utils.seeds import generator

ATT_CHECKSUM = "2e4844a9f4fa4397058f69d6208047170f2e9d399cda18b55c1e8d28f0a83431"
"""Of the pixels, since honest archives differ in their top folder."""
ATT_PRIVATE_PORTRAITS = 6
PPB_METADATA, PPB_TEST_SHARE = "PPB-2017-metadata.csv", 0.15


class AttFaces(LabelledSource):
    """40 people, 10 portraits each (AT&T Laboratories Cambridge). The first six of each are private."""

    name: ClassVar[str] = "att-faces"
    published: ClassVar[bool] = True

    shrink: int = Field(1, ge=1, le=8, description="Divide the 92 x 112 pixels by this.")
    public_people: int = Field(
        0, ge=0, le=38, description="The last so many people are public, and the model is not told of them."
    )
    mirrors: tuple[str, ...] = mirrors_field(
        "https://www.cl.cam.ac.uk/Research/DTG/attarchive/pub/data/",
        "http://www.idiap.ch/software/bob/data/bob/",
    )

    def load(self, data_dir: Path) -> Data:
        if not self.public_people:
            return super().load(data_dir)
        if self.public_rows:
            raise InputError("give public_rows or public_people, not both")
        private, test, classes = self.read(data_dir)
        known, everyone = len(classes) - self.public_people, private + test
        private, test = private[private.labels < known], test[test.labels < known]
        # No photo of a private person is public, so all of their test photos are for evaluation.
        data = self.splits(private, test, torch.zeros(len(test), dtype=torch.bool), classes[:known])
        return replace(data, auxiliary_images=everyone.inputs[everyone.labels >= known])

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        path = fetch(data_dir / self.name / "att_faces.zip", self.mirrors, ATT_CHECKSUM, _pixel_digest)
        with reporting_damage(path):
            pixels, people = _portraits(path)
        numbers, labels = np.unique(people, return_inverse=True)
        rows = image_rows(pixels, labels)
        rows = Rows(resize(rows.inputs, *(side // self.shrink for side in pixels.shape[1:])), rows.labels)
        private = place_in_class(rows.labels) < ATT_PRIVATE_PORTRAITS
        return rows[private], rows[~private], tuple(f"s{number}" for number in numbers)


def _portraits(path: Path) -> tuple[np.ndarray, list[int]]:
    from PIL import Image

    found = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if match := re.search(r"(?:^|/)s(\d+)/(\d+)\.pgm$", name):
                with archive.open(name) as file, Image.open(file) as image:
                    found[int(match[1]), int(match[2])] = np.asarray(image)
    if not found:
        raise ValueError("it holds no portraits")
    return np.stack([found[key] for key in sorted(found)]), [person for person, _ in sorted(found)]


def _pixel_digest(path: Path) -> str:
    return hashlib.sha256(_portraits(path)[0].tobytes()).hexdigest()


class PilotParliaments(LabelledSource):
    """Your own copy of the Pilot Parliaments Benchmark (Buolamwini and Gebru). 85% of it is private."""

    name: ClassVar[str] = "pilot-parliaments"
    headline: ClassVar[tuple[str, ...]] = ("label_column",)

    label_column: str | int = Field(
        "gender", description="The metadata's column to predict: its heading, or its place after `filename`."
    )
    side: int = Field(64, ge=8, le=512, description="Portraits are resized to a square of this many pixels.")

    def load(self, data_dir: Path) -> Data:
        data = super().load(data_dir)
        return replace(data, auxiliary_images=data.public.inputs)  # Each portrait is of another person.

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        from leakgrid.readers.images import ImageFiles, files, to_size

        folder = data_dir / self.name
        metadata = min(folder.glob(f"**/{PPB_METADATA}"), default=None)
        if metadata is None:
            raise InputError(
                f"there is no {PPB_METADATA} under {folder}. The Pilot Parliaments Benchmark is not "
                "public: ask its authors, Joy Buolamwini and Timnit Gebru, through gendershades.org, and "
                "unpack PPB-2017 there. The data set att-faces needs no permission."
            )
        heading = self._heading(metadata)
        table = read_table(metadata, ["filename", heading])[["filename", heading]]
        if len(empty := table.index[table["filename"].isna() | unlabelled(table[heading].to_numpy())]):
            raise InputError(f"{metadata.name}, row {empty[0]}: the file name or the {heading} is missing")
        table = table.map(str.strip).sort_values("filename")
        if len(repeated := table.index[table["filename"].duplicated()]):
            raise InputError(f"{metadata.name}, row {repeated[0]}: this portrait is listed twice")
        paths = [metadata.parent / "imgs" / Path(name).name for name in table["filename"]]
        names = [label_key(as_text(label)) for label in table[heading]]
        classes, labels = np.unique(names, return_inverse=True)
        rows = image_rows(
            ImageFiles.of(files(paths), to_size((self.side, self.side)), channels=3).read(), labels
        )
        rows = rows[torch.randperm(len(rows), generator=generator(0, self.name))]
        test = place_in_class(rows.labels) < (PPB_TEST_SHARE * rows.labels.bincount()).round()[rows.labels]
        return rows[~test], rows[test], tuple(map(str, classes))

    def _heading(self, metadata: Path) -> str:
        if isinstance(self.label_column, str):
            return self.label_column
        headings = list(read_table(metadata, ["filename"]).columns)
        later = headings[headings.index("filename") + 1 :]
        if not 1 <= self.label_column <= len(later):
            raise InputError(f"label_column: {metadata.name} has {len(later)} columns after filename")
        return later[self.label_column - 1]
