from decimal import Decimal
from string import ascii_letters

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from leakgrid import InputError
from leakgrid.data.arrays import Arrays, ImageFolder
from leakgrid.data.table import TableFile
from leakgrid.readers.candidates import Candidates
from leakgrid.readers.examples import ReadOptions, read_examples
from tests.audited import people

CLEAN = people(30)[0]
ADULT = [*(f"column {number}" for number in range(14)), "income"]


def read(folder, text, **reading):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_examples(folder / "t.csv", "", ReadOptions("income", **reading))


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
        ("pay;income\n1.234;a\n980;b\n", "the point in '1.234' may mark decimals or thousands"),
        ("pay,income\n1,0\n2,NA\n3,1\n", "row 3 has no label"),
        ("income,pay\na,1\nb,2\nTotal,3\n", "row 4 holds totals"),
    ],
    ids=["spaces", "commas", "error cell", "no label", "no header", "UTF-16", "points", "NA", "totals"],
)
def test_a_table_that_is_ambiguous_or_broken_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


FLAGGED = CLEAN.assign(smoker=CLEAN.age > 40, town=CLEAN.town.replace("Aix", "Orléans"))


@pytest.mark.parametrize("gap", ["\n", ";;;;\n", "\t\n", "\u00a0\n"])
@pytest.mark.parametrize("separator", [";", " ; "])
def test_empty_rows_and_padding_change_no_type(tmp_path, gap, separator):
    text = FLAGGED.to_csv(index=False, sep=";", decimal=",").replace(";", separator)
    examples = read(tmp_path, text.replace("\n", "\n" + gap, 2))
    pd.testing.assert_frame_equal(examples.inputs.reset_index(drop=True), FLAGGED.drop(columns="income"))
    assert list(examples.places[:3]) == [3, 5, 6]


def test_marks_without_digits_are_gaps_or_categories(tmp_path):
    inputs = read(tmp_path, "pay;sign;income\n1,5;+;a\n?;-;NA\n").inputs
    np.testing.assert_array_equal(inputs.pay, [1.5, np.nan])
    assert list(inputs.sign) == ["+", "-"]


@pytest.mark.parametrize("cell", ["\u22121.5", "(1.5)", "1.5-", "12%", "$12", "\uff11", "#DIV/0!", "-"])
def test_formatted_numbers_do_not_pass_for_categories(tmp_path, cell):
    with pytest.raises(InputError, match="row 3, column 'pay'"):
        read(tmp_path, f"pay,income\n2.5,a\n{cell},b\n")


def grid_digest(path):
    return TableFile(path=path, label_column="income").load(path.parent).digest


@pytest.mark.parametrize(
    "table",
    [
        FLAGGED.set_index("income"),
        FLAGGED.reindex(range(31)),
        FLAGGED.convert_dtypes(dtype_backend="pyarrow"),
        FLAGGED.assign(age=FLAGGED.age.map(Decimal)),
        FLAGGED.assign(town=FLAGGED.town.str.normalize("NFD")),
        FLAGGED.assign(town=[town.upper() if row == 0 else town for row, town in FLAGGED.town.items()]),
    ],
    ids=["label as index", "empty row", "arrow types", "decimals", "split accents", "capitals"],
)
def test_parquet_as_users_save_it_is_the_same_data(tmp_path, table):
    FLAGGED.to_csv(tmp_path / "t.csv")
    table.to_parquet(tmp_path / "t.parquet")
    assert grid_digest(tmp_path / "t.parquet") == grid_digest(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.assign(income=["LOW", *CLEAN.income[1:]]), "'LOW' and 'low' may be one class or two"),
        (CLEAN.assign(embedding=[[0.5, 1.5]] * 30), "column 'embedding': a cell holds several values"),
    ],
)
def test_a_grid_invents_no_class_or_category(tmp_path, table, message):
    table.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        grid_digest(tmp_path / "t.parquet")


def test_the_letters_of_an_alphabet_keep_their_case(tmp_path):
    np.savez(tmp_path / "a", x=np.eye(312), y=list(ascii_letters) * 6)
    assert len(Arrays(path=tmp_path / "a.npz").load(tmp_path).classes) == 52


def test_big_endian_arrays_keep_their_values(tmp_path):
    np.savez(tmp_path / "a", x=np.array([[1.5], [2.5]], ">f4"), y=np.array([0, 1], ">i4"))
    examples = read_examples(tmp_path / "a.npz", "", ReadOptions())
    assert torch.tensor(examples.inputs).tolist() == [[1.5], [2.5]]


GREY = np.arange(64, dtype=np.uint8).reshape(8, 8)


def read_folder(folder, names, pixels=GREY):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, "GIF" if name.endswith(".gif") else "TIFF")
    return read_examples(folder, "", ReadOptions())


def test_grey_in_a_palette_is_grey_and_thumbnails_are_no_rows(tmp_path):
    examples = read_folder(tmp_path, ["cat/1.gif", "cat/@eaDir/1.gif", "dog/1.tif"])
    np.testing.assert_array_equal(examples.inputs, [GREY[..., None]] * 2)


@pytest.mark.parametrize(
    ("names", "pixels", "message"),
    [
        (["pets/cat/1.tif", "pets/dog/1.tif"], GREY, "give .*pets"),
        (["training/cat/1.tif", "testing/cat/1.tif"], GREY, "splits, not classes"),
        (["cat/1.tif", "cat/2.HEIC"], GREY, "2.HEIC is in a format that is not read"),
        (["cat/1.tif"], GREY.astype(np.uint16), "read as black"),
        (["cat/1.tif"], GREY.astype(np.float32) / 255, "its pixels are floats"),
    ],
)
def test_an_image_folder_that_would_be_misread_is_refused(tmp_path, names, pixels, message):
    with pytest.raises(InputError, match=message):
        read_folder(tmp_path, names, pixels)


def test_adult_reads_as_published(data_dir):
    files = (data_dir / "adult" / name for name in ("adult.data", "adult.test"))
    candidates = Candidates.of(
        *(read_examples(file, "", ReadOptions("income", ADULT)) for file in files), None
    )
    assert candidates.members.sum() == 32_561
    assert pd.Series(candidates.labels).value_counts().to_dict() == {"<=50K": 37_155, ">50K": 11_687}
    assert candidates.where(32_561) == "adult.test, row 2"


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(InputError, match="holds Python objects"):
        read_examples(tmp_path / "a.npz", "", ReadOptions())


def test_one_private_value_changes_no_other_row(tmp_path):
    loaded = []
    for first in (40.0, 1e6):
        CLEAN.assign(age=[first, *CLEAN.age[1:]]).to_csv(tmp_path / "t.csv")
        people(30)[1].to_csv(tmp_path / "test.csv")
        loaded.append(
            TableFile(path=tmp_path / "t.csv", test=tmp_path / "test.csv", label_column="income").load(
                tmp_path
            )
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

    pictures = read_examples(tmp_path / "pictures", "", ReadOptions())
    scaled = Candidates.of(pictures, pictures, "imagenet").inputs[0, :, 0, 0]
    np.testing.assert_allclose(
        scaled, (pixels[0, 0, 0] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 1e-4
    )
    (tmp_path / "pictures/dog/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"cut\.png cannot be read as an image"):
        read_examples(tmp_path / "pictures", "", ReadOptions())


class Items(list, torch.utils.data.Dataset):
    pass


def test_a_dataset_may_have_string_labels_and_must_give_pairs_of_one_shape():
    named = read_examples(Items([(torch.ones(2), "cat"), (torch.ones(2), "dog")]), "members", ReadOptions())
    assert list(named.labels) == ["cat", "dog"]
    for items in (
        [{"x": torch.ones(2), "y": 0}],
        [(object(), 0)],
        [(torch.ones(2), 0), (torch.ones(3), 1)],
        [],
    ):
        with pytest.raises(InputError, match="must give pairs"):
            read_examples(Items(items), "members", ReadOptions())
