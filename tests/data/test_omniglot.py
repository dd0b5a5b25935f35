import io
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from leakgrid.data.download import unpacked_digest
from leakgrid.data.omniglot import ARCHIVES, Omniglot
from leakgrid.utils.errors import InputError


@pytest.fixture(scope="module")
def characters(data_dir):
    return Omniglot(mirrors=()).load(data_dir)


def test_the_checksums_are_those_of_the_real_archives(data_dir):
    assert {name: unpacked_digest(data_dir / "omniglot" / name) for name in ARCHIVES} == ARCHIVES


def test_every_drawing_counts_once_and_every_class_is_in_every_split(characters):
    splits = characters.private, characters.public, characters.evaluation
    assert len(characters.classes) == 242
    assert [rows.labels.bincount().unique().tolist() for rows in splits] == [[14], [3], [3]]
    assert len(torch.cat([rows.inputs for rows in splits]).unique(dim=0)) == 4840


def test_drawings_are_light_on_dark_and_belong_to_their_labels(characters):
    private, evaluation = characters.private, characters.evaluation
    assert characters.shape == (1, 28, 28)
    assert (private.inputs.median(), private.inputs.max()) == (-1, 1)
    nearest = torch.cdist(evaluation.inputs.flatten(1), private.inputs.flatten(1)).argmin(1)
    assert (private.labels[nearest] == evaluation.labels).double().mean() > 30 / 242


def test_it_can_be_unbalanced_and_mislabelled(characters, data_dir):
    counts = Omniglot(mirrors=(), imbalance=7).load(data_dir).private.labels.bincount()
    assert (counts[0], counts[-1]) == (14, 2)
    noisy = Omniglot(mirrors=(), mislabelled=0.25).load(data_dir)
    assert (noisy.private.labels != characters.private.labels).sum() == 3388 / 4
    assert torch.equal(noisy.evaluation.labels, characters.evaluation.labels)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def drawing():
    buffer = io.BytesIO()
    Image.fromarray(np.eye(105, dtype=bool)).save(buffer, "png")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "could not be downloaded.*by hand"),
        (b"<html>", "is damaged"),
        (zipped({"top/Greek/character01/1.png": b"cut"}), "is damaged"),
        (zipped({"notes.txt": b""}), "holds no drawings"),
        (zipped({"top/Greek/character01/1.png": drawing()}), "too few drawings"),
    ],
    ids=["missing", "not a zip", "not a picture", "empty", "too small"],
)
def test_bad_archives_get_a_clear_error(content, message, tmp_path):
    (tmp_path / "omniglot").mkdir()
    for name in ARCHIVES if content else ():
        (tmp_path / "omniglot" / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Omniglot(mirrors=()).load(tmp_path)
