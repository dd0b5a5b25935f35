"""What a defense with a guarantee may take from a user's data."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import leakgrid
from leakgrid import InputError
from leakgrid.attacks.membership.loss import Loss
from leakgrid.benchmark.loading import Loader
from leakgrid.core.cell import Cell
from leakgrid.data.arrays import Arrays, ImageFolder
from leakgrid.data.mnist import MnistSample
from leakgrid.data.table import TableFile
from leakgrid.data.text import TextFile
from leakgrid.defenses.dp_sgd import DpSgd
from leakgrid.defenses.plain import Plain
from leakgrid.targets.trained.classifiers import Soft
from leakgrid.targets.trained.language_models import CharLstm

pytestmark = pytest.mark.usefixtures("tables_only")

DP = "dp-sgd(noise_multiplier=1)"
SETTINGS = {"ranges": {"Pay": (2e4, 8e4)}, "categories": {"town": ("Ayr", "Ely")}, "classes": (0, 1)}


def people(rows, seed=0):
    draws = np.random.default_rng(seed)
    pay, town = draws.normal(5e4, 1e4, rows).round(2), draws.choice(["Ayr", "Ely"], rows)
    label = (pay > np.where(town == "Ayr", 4e4, 6e4)).astype(int)
    return pd.DataFrame({"pay": pay, "town": town, "flag": draws.random(rows) < 0.5, "label": label})


def numbers(rows, seed=0):
    return people(rows, seed).drop(columns="town").eval("pay = pay / 1e4 - 5")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("rows", "test", "public")):
        people(900, seed).to_csv(f"{name}.csv", index=False)


def run(defenses, attacks=("loss",), out="out", **data):
    target = {"model": "soft", "learning_rate": 0.1, "data": {"name": "table", "path": "rows.csv", **data}}
    return leakgrid.run({"targets": [target], "defenses": list(defenses), "attacks": list(attacks)}, out=out)


def guarded(source):
    return source.for_guarantee().load(Path())


def weights(out):
    (path,) = Path(out).glob("store/train-*/tensors.safetensors")
    return torch.cat([tensor.flatten() for tensor in load_file(path).values()])


@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS,
        {"categories": SETTINGS["categories"], "scale": False},
        {"public": "public.csv"},
        {"public_rows": 100},
        {"test": "test.csv", "public_rows": 100},
    ],
)
def test_one_private_row_moves_no_other_rows_encoding(settings):
    def encoded(table):
        table.to_csv("rows.csv", index=False)
        data = guarded(TableFile(path="rows.csv", **settings))
        rows = zip(data.places, data.private.inputs.tolist(), data.private.labels.tolist(), strict=True)
        return {place: row for place, *row in rows}

    before = encoded(people(900))
    for row in range(100, 115):  # Some of them are held out.
        table = people(900).astype({"flag": object})
        table.loc[row, ["pay", "town", "flag"]] = 1e12, "Secret", None
        after = encoded(table)
        assert after | {row + 2: None} == before | {row + 2: None}


def test_test_rows_do_not_reach_a_model_with_a_guarantee():
    for seed in (1, 2):
        numbers(300, seed).to_csv("test.csv", index=False)
        numbers(900).to_csv("rows.csv", index=False)
        found = run(["dp-sgd(noise_multiplier=1, noise=seeded)"], out=str(seed), test="test.csv")
    assert torch.equal(weights("1"), weights("2"))
    assert found.epsilon_caveat[0].endswith("the file's size and format; the number of classes")


def test_public_rows_are_the_first_in_the_file():
    data = guarded(TableFile(path="rows.csv", test="test.csv", public_rows=7, scale=False))
    np.testing.assert_allclose(data.declared_public.inputs[:, 0], people(900, 1).pay[:7], rtol=1e-6)


def test_without_public_rows_empirical_defenses_and_population_attacks_work():
    found = run(["none", "label-smoothing"], ["rmia(references=2)"])
    assert (found.status == "ok").all()
    assert found.accuracy.min() > 0.9


@pytest.mark.parametrize(
    "settings", [{"public": "public.csv"}, {key: SETTINGS[key] for key in ("ranges", "categories")}]
)
def test_public_rows_or_settings_make_dp_sgd_useful(settings):
    assert run(["dp-sgd(noise_multiplier=1, noise=seeded)"], **settings).accuracy[0] > 0.9


@pytest.mark.parametrize(
    ("table", "defense", "advice"),
    [
        (people(900), DP, "categories of 'town'.*`public` file"),
        (numbers(900).replace({"label": {0: "ill", 1: "well"}}), DP, "`classes`"),
        (numbers(900).assign(label=[2, *[0, 1] * 449, 0]), DP, "`classes`"),
        (pd.DataFrame({"year": np.linspace(1990, 2020, 900), "label": [0, 1] * 450}), DP, "'year'.*`ranges`"),
        (numbers(900), "pate(teachers=5)", "`public` file"),
        (people(900), "pate-baseline", "`public` file"),
    ],
)
@pytest.mark.parametrize("attack", ["loss", "loss(worst_case=true)"])
def test_what_is_lacking_is_named_before_any_training(table, defense, advice, attack):
    table.to_csv("rows.csv", index=False)
    with pytest.raises(InputError, match=advice):
        run(["none", defense], [attack])
    assert not list(Path().glob("out/store/train-*"))


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"public": "rows.csv"}, "a file of its own"),
        ({"public": "public.csv", "public_rows": 5}, "not both"),
        ({"public_rows": 900}, "must leave some"),
        ({"ranges": {"town": [0, 1]}}, "needs a column of numbers"),
        ({"ranges": {"pay": [1, 1]}}, "least before its greatest"),
        ({"categories": {"city": ["Ayr"]}}, "lacks the column 'city'"),
    ],
)
def test_faulty_settings_are_refused(settings, fault):
    with pytest.raises(InputError, match=fault):
        run(["none"], **settings)


@pytest.mark.parametrize(
    "defense", [DP, "pate(teachers=5, aggregator=gnmax, sigma2=50, questions=200, steps=5)"]
)
def test_noise_on_own_data_differs_between_runs_but_a_finished_stage_is_kept(defense):
    first, _ = (run([defense], out=out, public="public.csv") for out in ("first", "second"))
    kept = weights("first")
    assert not torch.equal(kept, weights("second"))
    assert "seeded" not in first.epsilon_caveat[0]
    assert run([defense], out="first", public="public.csv").auc[0] == first.auc[0]
    assert torch.equal(kept, weights("first"))


class Derived(MnistSample):
    name: ClassVar[str] = "derived"


def prepared(target, defense):
    with Loader(None, Path("store"), "cpu", reuse_answers=False) as loader:
        return loader.data(Cell(target, defense, (), Loss(), 0))


def test_only_built_in_data_is_published():
    assert prepared(Soft(data=MnistSample()), DpSgd()).published
    assert not prepared(Soft(data=Derived()), DpSgd()).published


def test_the_alphabet_under_a_guarantee_comes_from_a_public_text_alone():
    Path("own.txt").write_text("one more private word, \N{SNOWMAN} and so on. " * 100, "utf-8")
    Path("open.txt").write_text("\N{COMET} words " * 200, "utf-8")

    def beyond_ascii(defense, **settings):
        data = prepared(CharLstm(data=TextFile(path="own.txt", **settings)), defense)
        assert not data.published
        return {piece for piece in data.classes if not piece.isascii()} - {"\N{REPLACEMENT CHARACTER}"}

    assert beyond_ascii(Plain()) == {"\N{SNOWMAN}"}
    assert beyond_ascii(DpSgd()) == set()
    assert beyond_ascii(DpSgd(), public="open.txt") == {"\N{COMET}"}
    Path("own.txt").write_text("\N{SNOWMAN} " * 1000, "utf-8")
    with pytest.raises(InputError, match="`public` text"):
        beyond_ascii(DpSgd())


def test_one_private_picture_sets_neither_the_range_nor_the_colour_of_others():
    pixels, labels = np.random.default_rng(0).random((60, 4, 4)), np.arange(60) % 2
    np.savez("a", x=pixels, y=labels)
    before = guarded(Arrays(path="a.npz"))
    held = min(set(range(60)) - set(before.places))
    np.savez("a", x=np.where(np.arange(60)[:, None, None] == held, 1e6, pixels), y=labels)
    after = guarded(Arrays(path="a.npz"))
    assert torch.equal(after.private.inputs[torch.from_numpy(after.places != held)], before.private.inputs)

    for shade in range(60):
        (folder := Path("pictures", str(shade % 2))).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (shade, shade, shade or 200)).save(folder / f"{shade}.png")
    with pytest.raises(InputError, match="`channels`"):
        guarded(ImageFolder(path="pictures"))
    assert guarded(ImageFolder(path="pictures", channels=1)).shape == (1, 2, 2)
