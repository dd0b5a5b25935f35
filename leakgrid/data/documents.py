"""Labelled texts: Banking77, and a user's own. A row is a text's UTF-8 bytes, until a target reads it."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from leakgrid.core.data import DataKind, Rows
from leakgrid.data.download import fetch, mirrors_field, unpacked_digest
from leakgrid.data.labelled import LabelledSource
from leakgrid.data.own import Encoded, OwnSource
from leakgrid.readers.examples import Inputs, ReadOptions, read_examples
from leakgrid.readers.limits import MOST_BYTES, refuse_beyond
from leakgrid.readers.names import classes_of, codes_of
from leakgrid.utils.hashing import row_hashes
from leakgrid.utils.seeds import generator

LONGEST = 4096
"""Bytes kept of a text, which is more than the 512 tokens of most encoders."""
CHECKSUMS = {
    "train.csv": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}

log = logging.getLogger(__name__)


def bytes_of(texts: Iterable[str]) -> Tensor:
    """Padded with zeros."""
    encoded = [text.strip().encode()[:LONGEST] for text in texts]
    refuse_beyond(MOST_BYTES, len(encoded) * max(map(len, encoded)), "bytes once padded", "the set of texts")
    return torch.from_numpy(np.array(encoded).view(np.uint8).reshape(len(encoded), -1))


def texts_of(rows: Rows) -> list[str]:
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in rows.inputs.numpy()]


class Banking77(LabelledSource):
    """13,083 questions of a bank's customers, in 77 classes (Casanueva et al.)."""

    name: ClassVar[str] = "banking77"
    kind: ClassVar[DataKind] = "documents"
    published: ClassVar[bool] = True

    mirrors: tuple[str, ...] = mirrors_field(
        "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/"
    )

    def read(self, data_dir: Path) -> tuple[Rows, Rows, tuple[str, ...]]:
        files = []
        for name, checksum in CHECKSUMS.items():
            path = fetch(data_dir / self.name / name, self.mirrors, checksum)
            files.append(read_examples(path, "", ReadOptions("category", text="text")))
            if unpacked_digest(path) != checksum:
                log.warning("%s differs from the published file; it is used as it is.", path)
        labels = np.concatenate([file.labels for file in files])
        classes = classes_of(labels)
        inputs = bytes_of(text for file in files for text in file.inputs)
        rows, count = Rows(inputs, torch.from_numpy(codes_of(labels, classes))), len(files[0])
        # The files are sorted by class, and `private_rows` and `public_rows` take the first rows.
        train, test = (
            part[torch.randperm(len(part), generator=generator(0, self.name))]
            for part in (rows[:count], rows[count:])
        )
        return train, test, classes


class DocumentFile(OwnSource):
    """Your own labelled texts, as CSV, Parquet or JSONL, for the model `pretrained`."""

    name: ClassVar[str] = "documents"
    kind: ClassVar[DataKind] = "documents"

    text_column: str = Field("text", description="The column that holds the text.")
    label_column: str = Field("label", description="The column that holds the class.")
    person: str | None = Field(None, description="The column that says whose each row is.")

    def reading(self) -> ReadOptions:
        return ReadOptions(self.label_column, person=self.person, text=self.text_column)

    def hashes(self, inputs: Inputs) -> Tensor:
        """Without the padding, whose width other rows decide."""
        return torch.cat([row_hashes(bytes_of([text]), 0, "own rows") for text in inputs])

    def encode(self, inputs: Inputs, known: np.ndarray) -> Encoded:
        return Encoded(bytes_of(inputs))
