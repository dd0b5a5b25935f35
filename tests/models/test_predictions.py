import numpy as np
import pandas as pd
import pytest

from leakgrid import InputError
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.predictions_file import read_predictions
from leakgrid.readers import tables
from tests.audited import logits, predictions

CLEAN = predictions(40)


def read(folder, content, kind="probabilities", **settings):
    text = content if isinstance(content, str) else content.to_csv(index=False)
    (path := folder / "p.csv").write_bytes(text.encode())
    return read_predictions(path, PredictionOptions(outputs=kind, **settings))


def assert_clean(scored):
    own = scored.probabilities[np.arange(len(scored)), scored.labels]
    np.testing.assert_allclose(own, [row[row.label] for _, row in CLEAN.iterrows()])
    assert list(scored.members) == list(CLEAN.member == 1)


SAVED = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.to_csv(index=False, lineterminator="\r\n"),
    "title": "Model 7, by label\n\n" + CLEAN.to_csv(index=False),
    "Excel's separator line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "empty rows": CLEAN.to_csv(index=False).replace("\n", "\n\n,,,,\n", 3),
    "index": CLEAN.to_csv(),
    "index saved twice": CLEAN.reset_index(names="Unnamed: 0").to_csv(),
    "capitals": CLEAN.rename(columns={"member": "Member", "label": " Label", "cat": "Cat"}),
    "True and False": CLEAN.astype({"member": bool}),
    "yes and no": CLEAN.assign(member=CLEAN.member.map({1: "Yes", 0: "no"})),
    "members as floats": CLEAN.astype({"member": float}),
    "numpy.savetxt": "# "
    + predictions(40, classes=range(3)).astype(float).to_csv(index=False, float_format="%.18e"),
    "other order": CLEAN[["éland", "label", "cat", "member", "dog"]],
    "other columns": CLEAN.assign(id=range(40), file="a.png", fold=np.arange(40) % 2, loss=0.25),
    "prob_0": predictions(40, classes=range(3))
    .rename(columns={n: f"prob_{n}" for n in range(3)})
    .assign(x0=1),
    "X0": predictions(40, classes=range(3)).rename(columns={n: f"X{n}" for n in range(3)}),
    "tidymodels": CLEAN.rename(columns={name: f".pred_{name}" for name in CLEAN.columns[2:]}).assign(
        **{".pred_class": "cat"}
    ),
    "predicted labels too": CLEAN.assign(prediction=CLEAN.iloc[:, 2:].idxmax(axis=1)),
    "classes 0, 2 and 3": predictions(40, classes=(0, 2, 3)).astype({"label": float}),
    "classes None, NA and null": predictions(40, classes=("None", "NA", "null")),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_users_save_it_reads_as_the_clean_one(tmp_path, way):
    assert_clean(read(tmp_path, SAVED[way]))


def test_parquet_and_a_data_frame_read_as_the_csv(tmp_path):
    CLEAN.to_parquet(tmp_path / "p.parquet")
    for source in (tmp_path / "p.parquet", CLEAN):
        assert_clean(read_predictions(source, PredictionOptions(outputs="probabilities")))


def test_logits_and_log_probabilities_give_the_probabilities(tmp_path):
    assert_clean(read(tmp_path, logits(40).assign(id=range(40)), "logits"))
    assert_clean(read(tmp_path, CLEAN.assign(**np.log(CLEAN.iloc[:, 2:])), "logits"))


def test_a_class_that_no_row_has_keeps_its_column(tmp_path):
    for table, kind in ((CLEAN, "probabilities"), (logits(40), "logits")):
        scored = read(tmp_path, table[table.label != "dog"], kind)
        np.testing.assert_allclose(scored.probabilities, CLEAN[CLEAN.label != "dog"].iloc[:, 2:])


def test_a_column_that_could_be_a_logit_or_not_must_be_settled(tmp_path):
    table = logits(40).assign(loss=0.25)
    assert "'loss'" in read(tmp_path, table, "logits").facts["Classes that no row has"]
    assert_clean(read(tmp_path, table, "logits", classes=["cat", "dog", "éland"]))


def test_a_row_s_loss_is_no_class_and_an_unknown_column_blocks_a_pass(tmp_path):
    figures = np.linspace(0, 2, 40)
    assert_clean(read(tmp_path, logits(40).assign(loss=figures), "logits"))
    assert "give --classes" in str(read(tmp_path, logits(40).assign(age=figures), "logits").warning)


def test_numbered_scores_count_through_the_classes_that_are_given(tmp_path):
    table = CLEAN.set_axis(["member", "label", "prob_0", "prob_1", "prob_2"], axis=1)
    assert_clean(read(tmp_path, table, classes=["cat", "dog", "éland"]))
    with pytest.raises(InputError, match="has no score column"):
        read(tmp_path, table)


def test_keys_in_the_index_and_headings_on_two_levels_are_read():
    table = pd.concat({"scores": CLEAN.set_index(["member", "label"])}, axis=1)
    assert_clean(read_predictions(table, PredictionOptions(outputs="probabilities")))


def test_labels_may_be_one_column_or_one_hot(tmp_path):
    guessed = CLEAN.iloc[:, 2:].idxmax(axis=1)
    for outputs in (guessed.rename("guess"), pd.get_dummies(guessed, dtype=int)):
        scored = read(tmp_path, CLEAN[["member", "label"]].join(outputs), "labels")
        assert list(scored.probabilities.argmax(1) == scored.labels) == list(guessed == CLEAN.label)


@pytest.mark.parametrize(("one", "other"), [("None", "mild"), ("01", "02")])
def test_predicted_labels_are_read_as_the_labels_are(tmp_path, one, other):
    scored = read(tmp_path, f"member,label,prediction\n1,{one},{one}\n0,{other},{one}\n", "labels")
    assert (scored.classes, list(scored.probabilities.argmax(1) == scored.labels)) == ((one, other), [1, 0])


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_rounded_probabilities_are_probabilities(tmp_path, decimals):
    table = predictions(200, classes=range(10)).round(decimals)
    np.testing.assert_array_equal(read(tmp_path, table).probabilities, table.iloc[:, 2:])


def with_cell(row, column, value):
    table = CLEAN.astype({column: object})
    table.loc[row - 2, column] = value
    return table


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        (with_cell(7, "dog", "NaN"), "probabilities", "row 7, column 'dog': the value is empty or NaN"),
        (CLEAN.assign(cat=np.nan, dog=np.nan, éland=np.nan), "probabilities", "row 2, column 'cat'"),
        (with_cell(7, "dog", "inf"), "probabilities", "row 7: a score is inf"),
        (with_cell(7, "dog", "high"), "probabilities", "row 7, column 'dog': 'high' is not a number"),
        (with_cell(7, "label", "fox"), "probabilities", "row 7: the label 'fox' has no score column"),
        (with_cell(7, "label", ""), "probabilities", "row 7, column 'label'"),
        (with_cell(7, "member", 2), "probabilities", "row 7: member is '2'"),
        (with_cell(7, "member", -1), "probabilities", "row 7: member is '-1'"),
        (with_cell(7, "dog", 0.999), "probabilities", "row 7: the scores add up to"),
        (CLEAN.assign(member=1), "probabilities", "no non-members"),
        (CLEAN.assign(member=0), "probabilities", "no members"),
        (CLEAN.drop(columns="member"), "probabilities", "no column 'member'"),
        (CLEAN[["member", "label"]], "probabilities", "no score column"),
        (CLEAN[["member", "label"]].assign(guess="cat"), "probabilities", "--outputs labels"),
        (logits(40), "probabilities", "row 2: a score is .* --outputs logits"),
        (CLEAN, "logits", "row 2: the scores are probabilities"),
        (CLEAN, "labels", "row 2: the outputs were declared as labels"),
        (CLEAN[["member", "label", "cat"]], "labels", "row 2: the output '0.* is not a label"),
        (CLEAN.rename(columns={"dog": "cat"}), "probabilities", "two columns named 'cat'"),
        ("member,label,guess\n1,cat,dog\n0,dog,DOG\n", "labels", "may be one class or two"),
        (CLEAN[:0], "probabilities", "no rows"),
        ("", "probabilities", "is empty"),
        (CLEAN.to_csv(index=False)[:-30], "probabilities", "row 41"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_row_or_column(tmp_path, content, kind, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, kind)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    with pytest.raises(InputError, match="row 10,"):
        read(tmp_path, "Title\n\n" + with_cell(7, "dog", "").to_csv(index=False).replace("\n", "\n\n", 1))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "p.csv").open("wb") as file:
        file.truncate(tables.MOST_BYTES + 1)
    with pytest.raises(InputError, match="too large"):
        read_predictions(tmp_path / "p.csv", PredictionOptions(outputs="probabilities"))
