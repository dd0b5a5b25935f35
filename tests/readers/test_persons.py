"""The column of people: who is who, and which model is fed it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from leakgrid import InputError
from leakgrid.models.options import PredictionOptions
from leakgrid.models.outputs.predictions_file import read_predictions
from leakgrid.targets.given.loaded import LoadedModel
from leakgrid.targets.given.target import Given
from tests.audited import predictions
from tests.models.asked import noisy

X, Y = noisy(rows=120)
WHO = np.arange(120) // 4
TABLE = pd.DataFrame(X).add_prefix("f").assign(who=WHO, label=Y)
INPUTS = [f"f{n}" for n in range(6)]
NAMED = LogisticRegression().fit(TABLE[INPUTS][:60], Y[:60])
UNNAMED = LogisticRegression().fit(X[:60], Y[:60])


def loaded(folder, source, members, non_members, person="who", fresh=False, **options):
    given = Given(source=source, members=members, non_members=non_members, person=person, **options)
    return LoadedModel(given.on_a_fresh_split() if fresh else given, 0, folder, "cpu").data


def saved(folder, table, form):
    if form in ("table", "pair"):
        return table if form == "table" else (table.drop(columns="label"), table.label)
    if form == "index":
        return table.set_index("who")
    path = folder / f"{table.index[0]}.{form}"
    getattr(table, f"to_{form}")(path, index=False)
    return path


@pytest.mark.parametrize("form", ["table", "pair", "index", "csv", "parquet"])
@pytest.mark.parametrize("model", [NAMED, UNNAMED, lambda rows: NAMED.predict_proba(rows[INPUTS])])
def test_people_are_read_as_written_and_kept_from_a_model_that_never_saw_them(tmp_path, form, model):
    names = np.array(["007", "07", "7", "P1", "p1", *(f"{n:03}" for n in range(100, 125))], object)[WHO]
    names[13] = " P1 "
    table = TABLE.assign(who=names)
    data = loaded(tmp_path, model, saved(tmp_path, table[:60], form), saved(tmp_path, table[60:], form))
    assert data.predictions.persons.tolist() == data.all_rows.persons.tolist() == WHO.tolist()
    assert list(data.all_rows.inputs) == INPUTS
    assert data.predictions.warning is None


@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_side_that_lost_its_zeros_names_the_same_people(tmp_path, form):
    sides = TABLE[:60].assign(who=[f"{n:03}" for n in WHO[:60]]), TABLE[60:].assign(who=WHO[:60] * 1.0)
    data = loaded(tmp_path, UNNAMED, *(saved(tmp_path, side, form) for side in sides))
    assert data.predictions.persons.tolist() == [*WHO[:60]] * 2
    assert data.predictions.warning is None


def test_a_model_that_reads_the_column_gets_it(tmp_path):
    model = LogisticRegression().fit(TABLE[[*INPUTS, "who"]][:60], Y[:60])
    for source in model, lambda rows: model.predict_proba(rows.reindex(columns=[*INPUTS, "who"]).fillna(0)):
        assert "who" in loaded(tmp_path, source, TABLE[:60], TABLE[60:]).all_rows.inputs


def test_an_arrays_column_is_named_by_its_number(tmp_path):
    rows = np.column_stack([WHO, X])
    data = loaded(tmp_path, UNNAMED, (rows[:60], Y[:60]), (rows[60:], Y[60:]), person=0)
    assert (data.all_rows.inputs == X).all()
    assert data.predictions.persons.tolist() == WHO.tolist()


@pytest.mark.parametrize(
    ("cell", "person", "message"),
    [
        ("", "who", "row 7 names no person in the column 'who'"),
        ("NA", "who", "row 7 names no person"),
        ("1.23457E+11", "who", "row 7: .* is a rounded number"),
        ("1", "whom", "has no column 'whom'"),
    ],
)
def test_a_row_whose_person_is_unknown_is_refused(tmp_path, cell, person, message):
    table = TABLE.assign(who=np.where(np.arange(120) == 5, cell, WHO.astype(str)))
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, NAMED, saved(tmp_path, table[:60], "csv"), TABLE[60:], person)


def test_a_budget_takes_whole_people(tmp_path):
    found = loaded(tmp_path, NAMED, TABLE[:60], TABLE[60:], budget=45).predictions
    assert np.unique(found.persons, return_counts=True)[1].tolist() == [4] * 10
    assert found.members.sum() == 20


def test_a_fresh_split_deals_whole_people_and_trains_without_their_names(tmp_path):
    all_rows = loaded(
        tmp_path, LogisticRegression(), TABLE[:60], TABLE[60:], fresh=True, settings={"C": 1}
    ).all_rows
    assert sorted(np.bincount(WHO, all_rows.members)) == [0] * 15 + [4] * 15
    assert all_rows.members[60:].any()
    assert list(all_rows.inputs) == INPUTS


def test_the_people_of_a_predictions_file_are_no_score(tmp_path):
    table = predictions(120, classes=("0", "1")).assign(**{"2": [f"{n:03}" for n in WHO]})
    table.to_csv(tmp_path / "p.csv", index=False)
    found = read_predictions(tmp_path / "p.csv", PredictionOptions(outputs="probabilities", person="2"))
    assert (found.classes, found.persons.tolist()) == (("0", "1"), WHO.tolist())
