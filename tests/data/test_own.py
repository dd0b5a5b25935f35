"""Neighbouring files: one row added, removed or relabelled."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import leakgrid
from leakgrid import InputError
from leakgrid.core.defense import Job
from leakgrid.core.source import RandomHalf
from leakgrid.data.arrays import Arrays, ImageFolder
from leakgrid.data.table import TableFile
from leakgrid.defenses.pate.teachers import Teachers
from leakgrid.readers.persons import identifiers
from leakgrid.targets.trained.classifiers import Soft

DRAWS = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": DRAWS.integers(18, 90, 600),
        "score": DRAWS.normal(size=600).round(3),
        "town": DRAWS.choice(["Ayr", "Ely", "Rye"], 600),
        "label": DRAWS.choice(["no", "yes"], 600),
    }
)


@pytest.fixture
def source(tmp_path):
    def make(table, test=False, **settings):
        table.to_csv(tmp_path / "rows.csv", index=False)
        PEOPLE[:90].assign(score=PEOPLE.score + 0.0005).filter(table.columns).to_csv(
            tmp_path / "test.csv", index=False
        )
        return TableFile(path=tmp_path / "rows.csv", test=tmp_path / "test.csv" if test else None, **settings)

    return make


def counted(rows):
    return Counter(zip(map(tuple, rows.inputs.flatten(1).tolist()), rows.labels.tolist(), strict=True))


def predictions(data, rows):
    target = Soft(data=TableFile.model_construct())
    job = Job(
        partial(target.build, data), target.recipe, "table", rows, data.public, 2, 0, torch.device("cpu")
    )
    return dict(Teachers(count=20, kind="raw", epochs=1).predictions(job))


@pytest.mark.parametrize("test", [False, True])
def test_one_row_of_the_file_changes_one_training_row_and_one_teacher(source, tmp_path, test):
    def view(table):
        data = source(table, test).load(tmp_path)
        halves = [data.private, RandomHalf().rows(data, seed=0)]
        return data.public.inputs, [(counted(rows), predictions(data, rows)) for rows in halves]

    (public, before), changed = view(PEOPLE), []
    for row in range(0, 600, 100):
        relabelled = PEOPLE.copy()
        relabelled.loc[row, "label"] = "no" if PEOPLE.label[row] == "yes" else "yes"
        with_a_gap = pd.concat([PEOPLE[row : row + 1].assign(age=np.nan), PEOPLE])
        for table in (
            relabelled,
            PEOPLE.drop(index=row),
            with_a_gap,
            pd.concat([PEOPLE[row : row + 1], PEOPLE]),
        ):
            other_public, after = view(table)
            if len(other_public) != len(public):  # The row itself is held out, as the caveat says.
                assert not test
                assert abs(len(other_public) - len(public)) == 1
                continue
            for (rows, votes), (other_rows, other_votes) in zip(before, after, strict=True):
                assert max((rows - other_rows).total(), (other_rows - rows).total()) <= 1
                changed.append(sum(not torch.equal(votes[t], other_votes[t]) for t in range(20)))
    assert len(changed) > 30
    assert max(changed) == 1


def test_small_classes_of_pictures_all_get_an_evaluation_row(tmp_path):
    pixels, labels = DRAWS.integers(256, size=(200, 4, 4), dtype=np.uint8), np.arange(200) // 5
    loaded = []
    for kept in (slice(None), slice(1, None)):
        np.savez(tmp_path / "a", x=pixels[kept], y=labels[kept])
        loaded.append(Arrays(path=tmp_path / "a.npz").load(tmp_path))
        assert loaded[-1].evaluation.labels.unique().tolist() == list(range(40))
    whole, less = (counted(data.private) for data in loaded)
    assert (whole - less).total() + (less - whole).total() <= 1


def test_declared_classes_do_not_depend_on_the_rows(source, tmp_path):
    odd = pd.concat([PEOPLE, PEOPLE[:1].assign(label="maybe")])
    for table in (PEOPLE, odd):
        assert source(table, classes=("yes", "no", "maybe")).load(tmp_path).classes == ("maybe", "no", "yes")
    with pytest.raises(InputError, match="row 602 has the label 'maybe', which is not in classes"):
        source(odd, classes=("yes", "no")).load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "exposed"),
    [
        ({"classes": ("no", "yes")}, "not covered: the file's size and format"),
        ({"test": True, "public_rows": 30}, "not covered: the public rows; the file's size and format"),
        ({"private_rows": 50, "public_rows": 30}, "the choice of rows by private_rows"),
    ],
)
def test_the_caveat_names_what_no_epsilon_covers(source, tmp_path, settings, exposed):
    data = source(PEOPLE.drop(columns="town"), **settings).for_guarantee().load(tmp_path)
    assert str(data.caveat).endswith(exposed)


def test_a_grid_shows_the_caveat_and_warns_once_of_an_identifier(source, tmp_path, caplog, tables_only):
    path = source(PEOPLE.assign(customer=range(600))).path
    grid = {
        "targets": [
            {
                "model": ["soft", "mlp1"],
                "data": {"name": "table", "path": str(path), "public_rows": 50},
                "epochs": 1,
            }
        ],
        "defenses": [{"name": "dp-sgd", "noise_multiplier": 1}],
        "attacks": ["loss"],
    }
    results = leakgrid.run(grid, out=tmp_path / "out", device="cpu")
    assert results.epsilon_caveat.str.startswith("not covered: the public rows").all()
    assert "not covered: the public rows" in (tmp_path / "out/leaderboard.md").read_text()
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "leakgrid.data.table"]
    assert "'customer'" in warning
    assert "remove it" in warning


def test_identifiers_are_whole_numbers_or_text_that_nearly_never_repeat():
    numbers = np.arange(600)
    table = PEOPLE.assign(
        id=numbers,
        gapped=np.where(numbers > 0, numbers, np.nan),
        email=[f"{number % 595}@example.org" for number in numbers],
        coded=pd.Categorical(numbers.astype(str)),
        measured=numbers + 0.5,
        when=pd.to_datetime(numbers, unit="D"),
        lists=[[number] for number in numbers],
        empty=np.nan,
    )
    assert identifiers(table) == ["id", "gapped", "email", "coded"]
    assert identifiers(table.drop(columns="lists").convert_dtypes()) == ["id", "gapped", "email", "coded"]
    assert identifiers(table[:10]) == []


@pytest.mark.parametrize("settings", [{}, {"test": True}, {"private_rows": 200, "imbalance": 3}])
def test_a_row_is_known_by_its_number_in_a_spreadsheet(source, tmp_path, settings):
    table = source(PEOPLE.assign(score=range(600)), scale=False, **settings)
    table.path.write_text("Our patients\n" + table.path.read_text())
    data = table.load(tmp_path)
    assert list(data.places) == (data.private.inputs[:, 1] + 3).tolist()


def test_an_array_is_known_by_its_index_and_a_picture_by_its_file(tmp_path):
    np.savez(tmp_path / "a", x=np.arange(60.0)[:, None], y=np.arange(60) % 2)
    data = Arrays(path=tmp_path / "a.npz", scale=False, private_rows=20).load(tmp_path)
    assert list(data.places) == data.private.inputs[:, 0].tolist()
    for shade in range(60):
        (folder := tmp_path / "pictures" / "ab"[shade % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(folder / f"{shade}.png")
    data = ImageFolder(path=tmp_path / "pictures").load(tmp_path)
    shades = ((data.private.inputs[:, 0, 0, 0] + 1) * 127.5).round().int().tolist()
    assert list(data.places) == [f"{'ab'[shade % 2]}/{shade}.png" for shade in shades]


def test_all_rows_of_a_person_fall_on_one_side(source, tmp_path):
    owners = np.arange(600) % 100
    table = PEOPLE.assign(age=owners, Patient=[f"{owner:03}" for owner in owners])
    data = source(table, person="patient", scale=False).load(tmp_path)
    sides = [set(rows.inputs[:, 0].tolist()) for rows in (data.private, data.evaluation, data.public)]
    assert sum(map(len, sides)) == 100
    assert data.shape == (5,)
    pairs = set(zip(data.persons.tolist(), data.private.inputs[:, 0].tolist(), strict=True))
    assert len(pairs) == len(data.persons.unique()) == len(sides[0])
    assert "one row and not one person" in str(data.caveat)
    with pytest.raises(InputError, match="row 2 names no person"):
        source(table.assign(Patient=table.Patient[1:]), person="patient").load(tmp_path)


def test_a_person_who_is_trained_on_is_not_tested_on(tmp_path):
    table = PEOPLE.assign(age=np.arange(600) // 6, who=np.arange(600) // 6)
    table[:303].to_csv(tmp_path / "a.csv", index=False)
    table[303:].to_csv(tmp_path / "b.csv", index=False)
    data = TableFile(path=tmp_path / "a.csv", test=tmp_path / "b.csv", person="who", scale=False).load(
        tmp_path
    )
    assert len(data.private) == 303
    assert (data.evaluation + data.public).inputs[:, 0].unique().tolist() == list(range(51, 100))
    with pytest.raises(InputError, match="everybody in the test file"):
        TableFile(path=tmp_path / "a.csv", test=tmp_path / "a.csv", person="who").load(tmp_path)
