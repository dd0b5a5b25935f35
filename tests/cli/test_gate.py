"""`check`, `compare` and ceilings, on a model that memorises wrong labels."""

import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch

import leakgrid
from leakgrid.attacks.membership.loss import Loss
from leakgrid.gate.baseline import read_baseline
from leakgrid.targets.trained.classifiers import Soft

pytestmark = pytest.mark.usefixtures("tables_only")

GRID = """seeds = [0, 1, 2]
defenses = ["none", "untrained"]
attacks = ["loss"]

[[targets]]
model = "soft"
data = { name = "mnist-sample", private_rows = 1000, mislabelled = 0.5 }
epochs = 10
learning_rate = 0.01
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    (folder / "grid.toml").write_text(GRID)
    leakgrid.run(folder / "grid.toml", out=folder / "leakgrid-out")
    return folder


@pytest.fixture
def check(folder, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(folder)  # Beside a full store, which must not be used.

    def run(*options, grid=GRID):
        (tmp_path / "grid.toml").write_text(grid)
        return cli("check", tmp_path / "grid.toml", "--baseline", "leakgrid-out/results.csv", *options)

    return run


@pytest.mark.parametrize("seeds", ["[0, 1, 2]", "[3, 4, 5]"])
def test_unchanged_code_passes(seeds, check):
    status, printed = check("--fail-on", "both", grid=GRID.replace("[0, 1, 2]", seeds))
    assert (status, "Verdict: pass" in printed) == (0, True)


def test_a_weakened_attack_fails_though_its_version_is_the_same(check, tmp_path, monkeypatch):
    def blurred(self, oracle, challenge, plain=Loss.score):
        scores = plain(self, oracle, challenge)
        return scores + 3 * scores.std() * torch.randn_like(scores)

    monkeypatch.setattr(Loss, "score", blurred)
    status, printed = check("--junit", tmp_path / "junit.xml")
    assert (status, "the attack became weaker" in printed) == (1, True)
    assert (
        ElementTree.parse(tmp_path / "junit.xml").find(".//testcase[@name='loss: auc']/failure") is not None
    )


def test_a_leakier_model_fails_unless_only_the_attacks_are_checked(check, monkeypatch):
    longer = property(lambda self, plain=Soft.recipe.fget: plain(self.model_copy(update={"epochs": 60})))
    monkeypatch.setattr(Soft, "recipe", longer)
    assert check("--fail-on", "weaker")[0] == 0
    status, printed = check()
    assert (status, "the model leaks more" in printed) == (1, True)


def test_a_cell_that_fails_or_goes_missing_fails(check, cli, monkeypatch):
    status, printed = check(grid=GRID.replace('"none", ', ""))
    assert (status, "missing from the grid" in printed) == (1, True)
    monkeypatch.setattr(Loss, "score", lambda *arguments: 1 / 0)
    for status, printed in check(), cli("check", "grid.toml", "--max", "auc=0.99"):
        assert (status, "ZeroDivisionError" in printed) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["check", "grid.toml"], "nothing to check against"),
        (["check", "grid.toml", "--baseline", "absent.csv"], "absent.csv"),
        (["check", "grid.toml", "--max", "auc=0.6", "--out", "leakgrid-out"], "new or empty"),
        (["check", "grid.toml", "--max", "auc=0.6", "--junit", "leakgrid-out"], "--junit"),
        (["check", "grid.toml", "--max", "auc=60"], "fraction"),
        (["compare", "absent"], "holds no results"),
    ],
)
def test_bad_input_exits_2(arguments, named, check, cli):
    status, printed = cli(*arguments)
    assert (status, named in printed) == (2, True)


@pytest.mark.parametrize(
    ("ceiling", "options", "status", "verdict"),
    [
        (0.55, [], 1, "fail"),
        (0.99, [], 3, "inconclusive"),
        (0.99, ["--accept-loss-only"], 0, "pass"),
        (0.99, ["--max", "auc=0.55"], 1, "fail"),
    ],
)
def test_ceilings_in_a_grid(ceiling, options, status, verdict, folder, tmp_path, cli):
    out = shutil.copytree(folder / "leakgrid-out", tmp_path / "out")
    (tmp_path / "grid.toml").write_text(f"{GRID}\n[max]\nauc = {ceiling}")
    assert cli("run", tmp_path / "grid.toml", "--out", out, *options)[0] == status
    (out / "report.html").unlink()
    assert cli("report", out)[0] == 0
    assert f"Verdict: {verdict}" in (out / "report.html").read_text()


def test_the_verdict_from_python_and_its_end_with_the_ceilings(folder, tmp_path, cli):
    out = shutil.copytree(folder / "leakgrid-out", tmp_path / "out")
    (tmp_path / "grid.toml").write_text(f"{GRID}\n[max]\nauc = 0.55")
    assert leakgrid.run(tmp_path / "grid.toml", out=out).attrs["verdict"] == "fail"
    assert "verdict" not in leakgrid.run(folder / "grid.toml", out=out).attrs
    assert "Verdict: " not in cli("report", out)[1]


def test_compare(check, cli):
    assert "Less leaks from untrained" in cli("compare", "leakgrid-out")[1]
    assert cli("compare", "leakgrid-out", "leakgrid-out")[1].count("cannot tell them apart") == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda table, path: table.to_csv(path),
        lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", lineterminator="\r\n"),
        lambda table, path: table.rename(columns=str.title).to_csv(path, index=False, encoding="utf-8-sig"),
        lambda table, path: path.write_text("Baseline\n\n" + table.to_csv(index=False) + "\n,,,\n"),
    ],
)
def test_a_baseline_as_a_spreadsheet_saves_it(save, folder, tmp_path):
    save(pd.read_csv(folder / "leakgrid-out/results.csv"), tmp_path / "saved.csv")
    saved, clean = read_baseline(tmp_path / "saved.csv"), read_baseline(folder / "leakgrid-out")
    assert [(r.cell, r.seed, r.status) for r in saved] == [(r.cell, r.seed, r.status) for r in clean]
    assert [r.metrics for r in saved] == [pytest.approx(r.metrics) for r in clean]


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [
        ("auc", None, "auc is given for some seeds"),
        ("auc", "high", "not a number"),
        ("auc", 73.0, "fractions"),
        ("seed", 0, "same target"),
        ("seed", 1.5, "whole number"),
        ("status", "okk", "nearest: ok"),
        ("attack", None, "attack is missing"),
    ],
)
def test_a_bad_baseline_names_its_row(column, value, named, folder, tmp_path):
    table = pd.read_csv(folder / "leakgrid-out/results.csv", dtype=object).astype(object)
    table.loc[1, column] = value
    table.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(leakgrid.InputError, match=f"row 3.*{named}"):
        read_baseline(tmp_path / "bad.csv")
