"""The manual: its guides run as they are written, and its site builds with no broken link."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from xml.etree import ElementTree

import pandas as pd
import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

import leakgrid
from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS
from leakgrid.benchmark.grid import read_grid
from leakgrid.reports.results import LEADING, TRAILING
from tests.audited import people
from tests.harness import ROOT, SMALL_TOML
from tests.language_models import downloads

WORKFLOW = ".github/workflows/privacy.yml"
CATALOGS = MODELS, DATA, DEFENSES, ATTACKS


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.M | re.S)


def files(page):
    """The blocks whose first line is a comment that names a file."""
    return {name[1]: text for _, text in blocks(page) if (name := re.match(r"# (\S+\.\w+)\n", text))}


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys, cli, tables_only):
    """Writes a page's files and runs its `$` commands, which must print the lines shown.

    Gives the exit statuses of leakgrid. Scripts run in this process, which has imported torch already.
    """

    def perform(program, *arguments):
        if program == "python":
            monkeypatch.setattr(sys, "argv", list(arguments))
            runpy.run_path(arguments[0], run_name="__main__")
        elif program == "pip":
            offline = "--quiet", "--no-index", "--no-deps", "--no-build-isolation"
            subprocess.run([sys.executable, "-m", "pip", *arguments, *offline, "--target=site"], check=True)
            monkeypatch.syspath_prepend(tmp_path / "site")
            forget_plug_ins()
        else:
            subprocess.run([program, *arguments], check=True)
        return capsys.readouterr().out

    def run(page):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)
        for name, text in files(page).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
        session, statuses = "".join(text for kind, text in blocks(page) if kind == "console"), []
        for step in re.split(r"^\$ ", session, flags=re.M)[1:]:
            command, *shown = step.splitlines()
            program, *arguments = shlex.split(command)
            if program == "leakgrid":
                status, printed = cli(*arguments)
                statuses.append(status)
            else:
                printed = perform(program, *arguments)
            assert all(line in printed for line in shown), printed
        return statuses

    yield run
    forget_plug_ins()


def forget_plug_ins():
    for catalog in CATALOGS:
        vars(catalog).pop("entries", None)


def statuses_of_cells():
    return list(pd.read_csv("leakgrid-out/results.csv").status)


@pytest.mark.slow
def test_run_a_grid(follow):
    assert follow("grids.md") == [0, 0]
    assert statuses_of_cells() == ["ok"] * 24


@pytest.mark.slow
def test_audit_a_model(follow):
    assert follow("audit.md") == [3, 1, 0]


def test_audit_a_server(follow):
    follow("own-models.md")
    assert pd.read_csv("leakgrid-out/results.csv").set_index("attack").auc["lira"] > 0.7


def test_try_defenses_on_your_own_network(follow, tmp_path):
    follow("own-network.md")
    for name, rows in zip(("train", "test"), people(300), strict=True):
        rows.rename(columns={"income": "label"}).to_csv(f"{name}.csv", index=False)
    (target,) = (text for kind, text in blocks("own-network.md") if kind == "toml")
    assert list(leakgrid.run(tomllib.loads(target) | {"attacks": "loss"}).status) == ["ok"]


@pytest.mark.slow
def test_choose_export_and_gate_a_model(follow, tmp_path, data_dir):
    shutil.copy(data_dir / "adult" / "adult.data", tmp_path)
    assert follow("release.md") == [0] * 5
    assert (tmp_path / "model" / "README.md").is_file()


def test_share_a_report(follow, tmp_path):
    assert follow("report.md") == [1, 0]
    whole, shared = (tmp_path / "leakgrid-out" / f"{name}.html" for name in ("report", "report-shared"))
    assert "ward-7" in whole.read_text("utf-8")
    assert "ward-7" not in shared.read_text("utf-8")


def test_add_a_defense(follow):
    assert follow("extending.md") == [0, 0]
    assert statuses_of_cells() == ["ok"] * 2


def test_the_workflows_command_runs(cli, tmp_path, monkeypatch, tables_only):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "release.toml").write_text(SMALL_TOML)
    (command,) = re.findall(r"leakgrid (check .*\n.*)", files("gate.md")[WORKFLOW])
    defense = re.search(r'--defense "(.*?)"', command)
    assert any(defense[0] in text for _, text in blocks("release.md"))
    leakgrid.run("release.toml", defenses=[defense[1]]).to_csv("baseline.csv", index=False)
    assert cli(*shlex.split(command))[0] == 0
    assert ElementTree.parse("junit.xml").find(".//testcase") is not None


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    workflow = files("gate.md")[WORKFLOW]
    done = subprocess.run(["actionlint", "-"], input=workflow, text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.slow
def test_mend_a_tabular_model(follow, tmp_path, data_dir):
    shutil.copy(data_dir / "adult" / "adult.data", tmp_path)
    assert follow("tabular.md") == [1, 0, 0, 0]


@pytest.mark.slow
def test_audit_a_language_model(follow):
    if not downloads("distilbert/distilgpt2"):
        pytest.skip("distilgpt2 cannot be downloaded")
    assert follow("language-models.md") == [0, 1]
    results = pd.read_csv("leakgrid-out/results.csv").set_index("attack")
    assert set(results.status) == {"ok"}
    assert results.auc["combined"] > max(0.8, results.auc["loss"])
    assert results.exposure["exposure"] > 5 > results.exposure_control["exposure"]


@pytest.mark.slow
def test_mend_a_fine_tuned_classifier(follow, tmp_path, data_dir):
    if not downloads("google/bert_uncased_L-2_H-128_A-2"):
        pytest.skip("the encoder cannot be downloaded")
    shutil.copy(data_dir / "banking77" / "train.csv", tmp_path)
    assert follow("classifiers.md") == [1, 0]


@pytest.mark.parametrize(("page", "cells"), [("grids.md", 24), ("exposure.md", 9), ("pate.md", 2)])
def test_a_pages_first_unnamed_grid_is_valid(page, cells):
    text = next(text for kind, text in blocks(page) if kind == "toml" and not text.startswith("#"))
    assert len(read_grid(tomllib.loads(text)).cells) == cells


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict, so a broken link or anchor, or a page outside the navigation, fails it."""
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder)))
    return folder


def test_the_site_has_every_leaderboard_in_its_search(site):
    boards = [path.relative_to(ROOT).with_suffix(".html") for path in ROOT.glob("results/*/leaderboard.md")]
    index = (site / "search/search_index.json").read_text("utf-8")
    assert boards
    assert all((site / board).is_file() and board.as_posix() in index for board in boards)


def test_the_reference_pages_follow_the_code(site, cli):
    commands, settings = (
        (site / f"docs/{page}.html").read_text("utf-8") for page in ("commands", "settings")
    )
    flags = {
        flag
        for name in ("run", "audit", "check", "export")
        for flag in re.findall(r"--[a-z-]+", cli(name, "--help")[1])
    }
    assert [flag for flag in flags - {"--help"} if f"<code>{flag}" not in commands] == []
    for catalog in CATALOGS:
        for name in catalog.built_in:
            section = settings.partition(f'">{name}<a class="headerlink"')[2].partition("<h3")[0]
            assert section, name
            assert [key for key in catalog[name].grid_keys() if f"<code>{key}</code>" not in section] == []


def test_every_published_column_is_explained(site):
    explained = re.findall(r"<tr>\s*<td><code>(.*?)</code>", (site / "docs/columns.html").read_text("utf-8"))
    published = {
        column for path in ROOT.glob("results/*/results.csv") for column in pd.read_csv(path, nrows=0)
    }
    columns = {re.sub("_(low|high)$", "", column) for column in (*published, *LEADING, *TRAILING)}
    assert {column for column in columns if not any(fnmatch(column, name) for name in explained)} == set()
