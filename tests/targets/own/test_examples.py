import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from leakgrid import InputError
from leakgrid.targets.own.candidates import Candidates
from leakgrid.targets.own.examples import Reading, read_examples
from leakgrid.targets.own.sources import Arrays, ImageFolder, Table
from tests.audited import people

CLEAN = people(30)[0]
ADULT = [*(f"column {number}" for number in range(14)), "income"]


def read(folder, text, **reading):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_examples(folder / "t.csv", "", Reading("income", **reading))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.to_csv(),
        "\ufeffSurvey of 2021\r\n\r\n"
        + CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        CLEAN.rename(columns={"income": "Income"}).to_csv(index=False).replace(",", ", ") + ",,,\n\n",
    ],
    ids=["index", "spreadsheet", "typed"],
)
def test_a_table_as_users_save_it_reads_as_the_clean_one(tmp_path, text):
    examples = read(tmp_path, text)
    assert examples.inputs.to_numpy().tolist() == CLEAN.drop(columns="income").to_numpy().tolist()
    assert list(examples.labels) == list(CLEAN.income)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pay;income\n51\u00a0170;a\n86\u00a0415,5;b\n", "row 2, column 'pay'.*no mark between thousands"),
        ('pay,income\n"1,234",a\n"5,678",b\n', "may mark decimals or thousands"),
        (CLEAN.to_csv(index=False) + "40,#DIV/0!,Aix,low\n", "row 32, column 'hours worked'"),
        (CLEAN.to_csv(index=False) + "40,1,Aix,\n", "row 32 has no label"),
        (CLEAN.to_csv(index=False, header=False), "or all columns if there is no header"),
        (CLEAN.to_csv().encode("utf-16"), "not UTF-8"),
    ],
    ids=["spaces", "commas", "error cell", "no label", "no header", "UTF-16"],
)
def test_a_table_that_is_ambiguous_or_broken_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_adult_reads_as_published(data_dir):
    files = (data_dir / "adult" / name for name in ("adult.data", "adult.test"))
    candidates = Candidates.of(*(read_examples(file, "", Reading("income", ADULT)) for file in files), None)
    assert candidates.members.sum() == 32_561
    assert pd.Series(candidates.labels).value_counts().to_dict() == {"<=50K": 37_155, ">50K": 11_687}
    assert candidates.where(32_561) == "adult.test, row 2"


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(InputError, match="holds Python objects"):
        read_examples(tmp_path / "a.npz", "", Reading())


def test_one_private_value_changes_no_other_row(tmp_path):
    loaded = []
    for first in (40.0, 1e6):
        CLEAN.assign(age=[first, *CLEAN.age[1:]]).to_csv(tmp_path / "t.csv")
        people(30)[1].to_csv(tmp_path / "test.csv")
        loaded.append(
            Table(path=tmp_path / "t.csv", test=tmp_path / "test.csv", label_column="income").load(tmp_path)
        )
    assert (loaded[0].private.inputs != loaded[1].private.inputs).sum() == 1
    assert torch.equal(loaded[0].public.inputs, loaded[1].public.inputs)


def test_an_image_folder_and_its_arrays_are_the_same_data(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(24, 8, 10, 3), dtype=np.uint8)
    labels = np.repeat(["cat", "dog"], 12)
    np.savez(tmp_path / "a", x=pixels, y=labels)
    for row, label in enumerate(labels):
        (tmp_path / "pictures" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(tmp_path / "pictures" / label / f"{row:02}.PNG")
    (tmp_path / "pictures/cat/._00.png").write_text("what macOS leaves")
    folder, arrays = (
        ImageFolder(path=tmp_path / "pictures").load(tmp_path),
        Arrays(path=tmp_path / "a.npz").load(tmp_path),
    )
    assert folder.shape == (3, 8, 10)
    assert folder.digest == arrays.digest

    pictures = read_examples(tmp_path / "pictures", "", Reading())
    scaled = Candidates.of(pictures, pictures, "imagenet").inputs[0, :, 0, 0]
    np.testing.assert_allclose(
        scaled, (pixels[0, 0, 0] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 1e-4
    )
    (tmp_path / "pictures/dog/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png cannot be read as an image"):
        read_examples(tmp_path / "pictures", "", Reading())
