"""Neighbouring files: one row added, removed or relabelled."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import leakgrid
from leakgrid import InputError
from leakgrid.core.defense import Job
from leakgrid.data.own import Arrays, TableFile
from leakgrid.defenses.pate.teachers import Teachers
from leakgrid.games.membership.game import RandomHalf
from leakgrid.readers.identifiers import identifiers
from leakgrid.targets.classifiers import Soft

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
        PEOPLE[:90].assign(score=PEOPLE.score + 0.0005).to_csv(tmp_path / "test.csv", index=False)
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
        ({}, "the held-out third of the file; the file's size and format; which classes occur"),
        ({"test": True, "classes": ("no", "yes")}, "the test rows; the file's size and format"),
        ({"private_rows": 50}, "the choice of rows by private_rows"),
    ],
)
def test_the_caveat_names_what_no_epsilon_covers(source, tmp_path, settings, exposed):
    assert source(PEOPLE, **settings).load(tmp_path).caveat.endswith(exposed)


def test_a_grid_shows_the_caveat_and_warns_once_of_an_identifier(source, tmp_path, caplog, tables_only):
    path = source(PEOPLE.assign(customer=range(600))).path
    grid = {
        "targets": [{"model": ["soft", "mlp1"], "data": str(path), "epochs": 1}],
        "defenses": [{"name": "dp-sgd", "noise_multiplier": 1, "noise": "unpredictable"}],
        "attacks": ["loss"],
    }
    results = leakgrid.run(grid, out=tmp_path / "out", device="cpu")
    assert results.epsilon_caveat.str.startswith("not covered: the held-out third").all()
    assert "not covered: the held-out third" in (tmp_path / "out/leaderboard.md").read_text()
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "leakgrid.data.own"]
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
