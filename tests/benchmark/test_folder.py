"""A results folder keeps a user's rows private, and a failed command leaves no pass in it."""

import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

import leakgrid
from leakgrid.benchmark import api, loading
from leakgrid.reports import publish
from tests.audited import predictions
from tests.harness import ROOT, SMALL_TOML, small_grid

pytestmark = pytest.mark.usefixtures("tables_only")

AUDIT = "audit", "p.csv", "--max", "auc=0.6", "--accept-loss-only"


@pytest.fixture(autouse=True)
def in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o755)
    subprocess.run(["git", "init", "-q"], check=True)
    predictions(1000, gap=0).to_csv("p.csv")


def seen_by_git():
    return set(subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True).split())


def readable(folder=Path()):
    """The files that another user could reach and read."""
    found = set()
    for path in folder.iterdir():
        if path.name != ".git" and path.stat().st_mode & 0o077:
            found |= readable(path) if path.is_dir() else {path.as_posix()}
    return found


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_of_a_users_rows_is_closed_before_the_planning(exists, cli, monkeypatch):
    def plan(*arguments, plain=api.plan_cells):
        Path("out/store/answers").write_text("a server's")
        assert seen_by_git() == readable() == {"p.csv"}
        return plain(*arguments)

    if exists:
        Path("out").mkdir()
    monkeypatch.setattr(api, "plan_cells", plan)
    assert cli(*AUDIT, "--out", "out")[0] == 0
    assert seen_by_git() == readable() == {"p.csv"}
    assert Path("out").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("out", [".", "work"])
def test_the_users_other_files_stay_open(out, cli):
    Path(out, "pictures").mkdir(parents=True)
    Path(out, "pictures/mine.png").touch()
    Path(out, ".gitignore").write_text("*.log")
    before = seen_by_git()
    for _ in range(2):
        assert cli(*AUDIT, "--out", out)[0] == 0
        assert seen_by_git() == readable() == before
    assert Path(out, ".gitignore").read_text().startswith("*.log\n")


def test_a_users_own_store_is_not_taken_over(cli):
    Path("store").mkdir()
    Path("store/shop.py").touch()
    assert cli(*AUDIT, "--out", ".")[0] == 2
    assert seen_by_git() == readable() == {"p.csv", "store/shop.py"}


@pytest.mark.parametrize("others", [set(), {"old/notes.txt"}])
def test_report_closes_an_older_folder(others, cli):
    shutil.copytree(ROOT / "tests/released/audit", "old")
    for name in others:
        Path(name).touch()
    assert cli("report", "old")[0] == 0
    assert seen_by_git() - {"old/.gitignore"} == readable() - {"old/.gitignore"} == {"p.csv", *others}


def test_published_data_is_left_open_and_bad_input_leaves_no_folder(cli):
    leakgrid.run(small_grid(), out="out")
    assert "out/results.csv" in seen_by_git() & readable()
    assert cli(*AUDIT, "--label", "absent", "--out", "new/out")[0] == 2
    assert not Path("new").exists()


@pytest.mark.parametrize(
    "fault", [["--bogus"], ["--max", "auc=60"], ["--label", "absent"], ["--seed", "x"], KeyboardInterrupt]
)
def test_a_failed_command_leaves_the_report_but_not_its_pass(fault, cli, monkeypatch):
    def stop(*arguments):
        raise fault

    command = *AUDIT, "--junit=junit.xml"
    assert cli(*command)[0] == cli("report", "leakgrid-out", "--share")[0] == 0
    before = contents("leakgrid-out")
    with monkeypatch.context() as broken:
        broken.setattr(api, "plan_cells", api.plan_cells if isinstance(fault, list) else stop)
        assert cli(*command, *fault if isinstance(fault, list) else [])[0] in (2, 130)
    assert not Path("junit.xml").exists()
    assert before.keys() <= contents("leakgrid-out").keys()
    for _ in range(2):
        after = contents("leakgrid-out")
        assert not any(b"Verdict: pass" in page or b"Every check passed" in page for page in after.values())
        assert "Verdict: withdrawn" in cli("report", "leakgrid-out")[1]
    assert cli(*command)[0] == 0
    assert "Verdict: pass" in Path("leakgrid-out/report.html").read_text()


def test_help_and_a_dry_run_keep_the_pass_and_a_failed_call_does_not(cli):
    Path("grid.toml").write_text(SMALL_TOML)
    assert cli(*AUDIT)[0] == cli("audit", "--help")[0] == cli("run", "grid.toml", "--dry-run")[0] == 0
    assert "Verdict: pass" in Path("leakgrid-out/report.html").read_text()
    with pytest.raises(leakgrid.InputError):
        leakgrid.run("absent.toml")
    assert "Verdict: withdrawn" in Path("leakgrid-out/report.html").read_text()


def test_a_check_that_fails_its_baseline_reports_no_pass(cli):
    Path("grid.toml").write_text(f"seeds = [0, 1, 2]\n{SMALL_TOML}")
    command = "check", "grid.toml", "--max", "auc=0.9", "--accept-loss-only"
    assert cli(*command, "--out", "first")[0] == 0
    table = pd.read_csv("first/results.csv")
    table.assign(auc=table.auc + 0.2).to_csv("baseline.csv", index=False)
    assert cli(*command, "--baseline", "baseline.csv", "--out", "second")[0] == 1
    assert "Verdict: fail" in Path("second/report.html").read_text()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:50]),
        lambda path: path.write_bytes(path.read_bytes()[:-4] + b"oops"),
        lambda path: shutil.rmtree(path.parent),
    ],
)
def test_report_on_a_damaged_store_changes_nothing(damage, cli):
    cli(*AUDIT)
    damage(next(Path("leakgrid-out").glob("store/*score*/tensors.safetensors")))
    before = contents("leakgrid-out")
    status, printed = cli("report", "leakgrid-out")
    assert (status, "damaged" in printed, contents("leakgrid-out") == before) == (2, True, True)


def test_a_crash_in_the_report_keeps_the_old_one(cli, monkeypatch):
    cli(*AUDIT)
    before = contents("leakgrid-out")
    monkeypatch.setattr(publish, "in_depth", lambda results: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("report", "leakgrid-out")
    assert contents("leakgrid-out") == before


@pytest.mark.parametrize(("command", "resumes"), [("run", True), ("check", False)])
def test_only_a_command_that_resumes_says_so(command, resumes, cli, monkeypatch):
    def fill(results):
        raise OSError("the disk is full")

    Path("grid.toml").write_text(SMALL_TOML)
    monkeypatch.setattr(publish, "in_depth", fill)
    status, printed = cli(command, "grid.toml", "--max", "auc=0.9", "--out", "out")
    assert (status, "resumes" in printed) == (1, resumes)


@pytest.mark.parametrize(("command", "reuses"), [(AUDIT, False), (AUDIT[:2], True)])
def test_a_ceiling_is_never_judged_on_stored_answers(command, reuses, cli, monkeypatch):
    loaded = Mock(wraps=loading.LoadedModel)
    monkeypatch.setattr(loading, "LoadedModel", loaded)
    assert cli(*command)[0] == 0
    assert loaded.call_args.args[-1] is reuses
