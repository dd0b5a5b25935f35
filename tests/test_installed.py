"""Real packages, built and installed by pip: leakgrid itself, and a plug-in."""

import os
import shutil
import subprocess
import sys

import pytest

import leakgrid
from leakgrid.benchmark.catalog import ATTACKS, DATA, DEFENSES, MODELS
from leakgrid.games.inversion import judge
from leakgrid.utils.fingerprint import package_digest
from tests.audited import audit, predictions
from tests.harness import ROOT, SMALL, SMALL_TOML, small_grid


def install(source, site):
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return site


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    return install(shutil.copytree(ROOT / "tests/released/plugin", folder / "source"), folder / "site")


@pytest.fixture
def site(example, tmp_path, monkeypatch):
    """A copy of the installed plug-in, on the path until the test ends."""

    def forget():
        sys.modules.pop("leakgrid_example", None)
        for catalog in (MODELS, DATA, DEFENSES, ATTACKS):
            vars(catalog).pop("entries", None)

    monkeypatch.syspath_prepend(shutil.copytree(example, tmp_path / "site"))
    forget()
    yield tmp_path / "site"
    forget()


@pytest.mark.slow
def test_leakgrid_runs_outside_its_checkout(tmp_path):
    """From a git URL, for which pip builds and installs a wheel."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "leakgrid", source / "leakgrid", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for command in ("init", "add .", "-c user.name=test -c user.email= commit --no-gpg-sign -m all"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True)
    site = install(f"git+{source.as_uri()}", tmp_path / "site")

    def files(folder):
        return {path.relative_to(folder) for path in (folder / "leakgrid").rglob("*") if path.is_file()}

    assert files(site) == files(source)
    (tmp_path / "grid.toml").write_text(SMALL_TOML)
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/leakgrid", "run", "grid.toml"], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "leakgrid-out/report.html").is_file()


def test_a_plug_in_adds_a_target_defenses_and_an_attack(site, tmp_path, cli, tables_only):
    target = SMALL | {"model": "narrow", "width": 8, "epochs": 20}
    defenses = ["none", {"name": "early-stop", "then": {"name": "top-k", "k": 2}}]
    results = leakgrid.run(small_grid(targets=target, defenses=defenses, attacks="confidence"), out=tmp_path)
    assert results.status.tolist() == ["ok", "ok"]
    assert results.defense[1] == "early-stop + top-k(k=2)"
    assert results.accuracy[0] > results.accuracy[1]
    assert "Show only the highest scores." in cli("list")[1]
    assert "| Plug-in top-k | from leakgrid_example |" in (tmp_path / "leaderboard.md").read_text()


def test_a_plug_in_adds_data_and_an_inversion_attack(site, tmp_path, monkeypatch, tables_only):
    monkeypatch.setattr(judge, "STEPS", 5)  # Likeness does not depend on the judge, which is slow to train.
    target, attack = {"model": "narrow", "data": "bars"}, {"name": "averaging", "queries": 2000}
    grid = {"targets": target, "defenses": ["none", "untrained"], "attacks": attack}
    results = leakgrid.run(grid, out=tmp_path)
    assert results.queries.tolist() == [2000, 2000]
    assert results.likeness[0] > 0.5 > results.likeness[1]


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("*.py", "from math", "from maths", "No module named 'maths'"),
        ("*.py", "Confidence(MembershipAttack)", "Confidence", "not a subclass"),
        ("*.py", '"confidence"', '"other"', "must set its `name`"),
        ("*.py", "def score(", "def scores(", "does not define score"),
        ("*.py", "reads:", "kinds:", "does not define reads"),
        ("*/entry_points.txt", "confidence =", "loss =", "takes the name"),
    ],
)
def test_a_broken_plug_in_is_a_named_error(file, old, new, named, site, tmp_path, cli):
    (path,) = site.glob(file)
    path.write_text(path.read_text().replace(old, new))
    (tmp_path / "grid.toml").write_text(SMALL_TOML.replace("loss", "confidence").replace("soft", "narrow"))
    status, printed = cli("run", tmp_path / "grid.toml", "--dry-run")
    assert status == 2
    assert "leakgrid_example" in printed
    assert named in printed


def test_an_audit_takes_plug_ins_and_an_edit_to_one_reruns_it(site, tmp_path, unreported):
    def run():
        found = audit(tmp_path, predictions(600), attacks="confidence", defenses="top-k(k=1)")
        return found.auc.tolist()

    bare, defended = run()
    assert bare == defended > 0.6
    path = site / "leakgrid_example.py"
    path.write_text(path.read_text().replace(".amax(1)", ".amax(1).neg()"))
    sys.modules.pop("leakgrid_example")
    package_digest.cache_clear()
    assert run()[0] == pytest.approx(1 - bare)
