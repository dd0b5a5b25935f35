import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import leakgrid
from leakgrid.data.faces import ATT_CHECKSUM, AttFaces, PilotParliaments, _pixel_digest

HEADER = ",filename,gender,fitz,bi.fitz,country"


@pytest.fixture
def lines(tmp_path):
    """A folder of made-up pictures in the benchmark's layout, and the lines of its metadata."""
    folder, random = tmp_path / "pilot-parliaments/PPB-2017/imgs", np.random.default_rng(0)
    folder.mkdir(parents=True)
    rows = []
    for row in range(60):
        kind = row % 6
        pixels = random.integers(40, size=(30 + row, 25, 3)) + np.array([210 - 35 * kind, 30 * kind, 90])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.jpg")
        rows.append(
            f"{row},{row}.jpg,{('Male', 'Female')[row % 2]},{kind + 1},{('lighter', 'darker')[kind // 3]},X"
        )
    return [HEADER, *rows]


def load(folder, text, **settings):
    (folder / "pilot-parliaments/PPB-2017/PPB-2017-metadata.csv").write_bytes(text.encode())
    return PilotParliaments(side=16, **settings).load(folder)


@pytest.mark.parametrize(
    ("column", "classes"),
    [("gender", ("female", "male")), ("Bi.Fitz", ("darker", "lighter")), (2, tuple("123456"))],
)
def test_the_label_column_is_a_setting(tmp_path, lines, column, classes):
    data = load(tmp_path, "\n".join(lines), label_column=column)
    assert (data.classes, data.shape) == (classes, (3, 16, 16))
    assert len(data.private) + len(data.evaluation) + len(data.public) == 60


def test_metadata_as_people_save_it(tmp_path, lines):
    clean = load(tmp_path, "\n".join(lines)).digest
    for text in (
        "\r".join(lines),
        "\ufeff" + "\r\n".join(lines).replace(",", ";") + "\r\n\r\n",
        "\n".join(["Pilot Parliaments", "", lines[0].upper(), *reversed(lines[1:])]),
        "\n".join(lines).replace("Male,1", " male ,1"),
    ):
        assert load(tmp_path, text).digest == clean


def test_a_numbered_class_is_one_class_however_it_is_written(tmp_path, lines):
    text = "\n".join(lines)
    assert load(tmp_path, text.replace("Male,1", "Male,1.0", 1), label_column=2).classes == tuple("123456")
    with pytest.raises(leakgrid.InputError, match=r"row 2: .* is missing"):
        load(tmp_path, text.replace("Male,1", "Male,n/a", 1), label_column=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7.jpg,Female", "7.jpg,", "row 9"),
        (",7.jpg", ",lost.jpg", "lost.jpg"),
        (",7.jpg", ",8.jpg", "twice"),
        ("gender", "sex", "no column"),
    ],
)
def test_faults_are_named(tmp_path, lines, old, new, message):
    with pytest.raises(leakgrid.InputError, match=message):
        load(tmp_path, "\n".join(lines).replace(old, new))


def test_without_the_data_it_says_whom_to_ask(tmp_path):
    with pytest.raises(leakgrid.InputError, match="ask its authors"):
        leakgrid.run("gamin-faces", data_dir=tmp_path, out=tmp_path / "out")


def test_the_papers_face_suite_plans_on_such_a_folder(tmp_path, lines):
    load(tmp_path, "\n".join(lines))
    assert len(leakgrid.run("gamin-faces", data_dir=tmp_path, out=tmp_path / "out", dry_run=True)) == 90


def test_colour_portraits_go_through_a_grid(tmp_path, lines):
    load(tmp_path, "\n".join(lines))
    data = {"name": "pilot-parliaments", "label_column": 2, "side": 16}
    grid = {
        "targets": [{"model": "soft", "data": data, "epochs": 50}],
        "attacks": [{"name": "probe", "queries": 8000}, "eigen"],
    }
    assert leakgrid.run(grid, data_dir=tmp_path, out=tmp_path / "out").likeness.min(skipna=False) > 0.3


def test_att_faces(data_dir):
    data = AttFaces().load(data_dir)
    assert (len(data.classes), data.shape) == (40, (1, 112, 92))
    assert [
        set(rows.labels.bincount().tolist()) for rows in (data.private, data.evaluation, data.public)
    ] == [{6}, {2}, {2}]


def test_att_archives_may_differ_in_their_top_folder(data_dir, tmp_path):
    original = data_dir / "att-faces/att_faces.zip"
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(tmp_path / "flat.zip", "w") as flat:
        for name in reversed([name for name in source.namelist() if name.endswith(".pgm")]):
            flat.writestr("/".join(name.split("/")[-2:]), source.read(name))
    assert _pixel_digest(tmp_path / "flat.zip") == ATT_CHECKSUM


def test_public_people_are_kept_apart_from_private_ones(data_dir):
    data, whole = (AttFaces(shrink=8, public_people=people).load(data_dir) for people in (15, 0))
    assert data.classes == whole.classes[:25]
    assert [len(part) for part in (data.private, data.evaluation, data.public)] == [150, 100, 0]
    photos = torch.cat([data.private.inputs, data.evaluation.inputs, data.auxiliary_images])
    assert len(photos) == len(photos.unique(dim=0)) == 400
    with pytest.raises(leakgrid.InputError, match="not both"):
        AttFaces(public_people=15, public_rows=10).load(data_dir)
