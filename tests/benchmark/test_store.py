"""Whatever interrupts a run, the same command does the rest and finds what an undisturbed run finds."""

import errno
import itertools
import json
import os
import resource
import signal

import pytest

import leakgrid
from leakgrid.benchmark.store import Store
from leakgrid.training import loop as training
from tests.harness import SMALL_TOML, kinds, outcome, start, status_of, stored

pytestmark = pytest.mark.usefixtures("tables_only")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("grid") / "grid.toml"
    path.write_text(f"seeds = [0, 1]\n{SMALL_TOML}")
    return path


@pytest.fixture(scope="module")
def undisturbed(grid, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    leakgrid.run(grid, out=out)
    return outcome(out)


def on_call(number, function, action):
    calls = itertools.count(1)

    def wrapped(*arguments):
        if next(calls) == number:
            action()
        return function(*arguments)

    return wrapped


def run(grid, out):
    leakgrid.run(grid, out=out)


def run_until_killed(grid, out, write):
    os.fsync = on_call(write, os.fsync, lambda: os.kill(os.getpid(), signal.SIGKILL))
    run(grid, out)


def run_with_small_files(grid, out):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    with pytest.raises(OSError, match="too large"):
        run(grid, out)


def test_after_kill_9_only_the_remaining_work_is_done(grid, undisturbed, tmp_path):
    # Each run gets one write further, so the kills fall within stages, between them, and within the report.
    for write in itertools.count(1):
        before = stored(tmp_path)
        status = status_of(start(run_until_killed, grid, tmp_path, write))
        assert before.items() <= stored(tmp_path).items()
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert write > 5
    assert not list(tmp_path.rglob("*.partial"))
    assert outcome(tmp_path) == undisturbed


@pytest.mark.parametrize(("module", "name", "call"), [(training, "row_losses", 6), (os, "fsync", 4)])
def test_ctrl_c_in_training_or_in_a_save(module, name, call, grid, undisturbed, tmp_path, cli, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(module, name, on_call(call, getattr(module, name), interrupt))
    status, printed = cli("run", grid, "--out", tmp_path)
    assert status == 130
    assert "Traceback" not in printed
    assert 0 < len(stored(tmp_path)) < 8
    assert not (tmp_path / "results.csv").exists()

    assert cli("run", grid, "--out", tmp_path)[0] == 0
    assert outcome(tmp_path) == undisturbed


def test_two_runs_share_one_folder(grid, undisturbed, tmp_path):
    with Store(tmp_path).locked():
        runs = [start(run, grid, tmp_path) for _ in range(2)]
        runs[0].join(2)
        assert not stored(tmp_path)
    assert [status_of(process) for process in runs] == [0, 0]
    assert outcome(tmp_path) == undisturbed


@pytest.mark.parametrize("write", [1, 4, 17, 18, 20])
def test_a_full_disk_is_named_and_corrupts_nothing(write, grid, undisturbed, tmp_path, cli, monkeypatch):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", on_call(write, os.fsync, fill))
    status, printed = cli("run", grid, "--out", tmp_path)
    assert status == 1
    assert "No space left on device" in printed
    assert not list(tmp_path.rglob("*.partial"))

    kept = stored(tmp_path)
    assert cli("run", grid, "--out", tmp_path)[0] == 0
    assert kept.items() <= stored(tmp_path).items()
    assert outcome(tmp_path) == undisturbed


def test_a_write_that_the_system_cuts_short_leaves_no_stage(grid, undisturbed, tmp_path):
    assert status_of(start(run_with_small_files, grid, tmp_path)) == 0
    assert not stored(tmp_path)
    run(grid, tmp_path)
    assert outcome(tmp_path) == undisturbed


@pytest.mark.parametrize(
    ("name", "content"),
    [("tensors.safetensors", b"cut"), ("info.json", b""), ("info.json", b"[]"), ("info.json", b"\xff{")],
)
def test_a_damaged_stage_is_redone(name, content, grid, undisturbed, tmp_path):
    run(grid, tmp_path)
    next(tmp_path.glob(f"store/attack-*/{name}")).write_bytes(content)
    before = stored(tmp_path)
    run(grid, tmp_path)
    assert kinds(dict(stored(tmp_path).items() - before.items())) == ["attack"]
    assert outcome(tmp_path) == undisturbed


def test_a_newer_format_is_refused_and_left_alone(grid, tmp_path, cli):
    run(grid, tmp_path)
    path = next(tmp_path.glob("store/train-*/info.json"))
    path.write_text(json.dumps({"format": 99}))
    status, printed = cli("run", grid, "--out", tmp_path)
    assert (status, "newer leakgrid" in printed) == (2, True)
    assert json.loads(path.read_text()) == {"format": 99}


def test_the_store_holds_only_safetensors_and_strict_json(grid, tmp_path):
    run(grid, tmp_path)
    assert {path.name for path in tmp_path.glob("store/*/*")} == {"info.json", "tensors.safetensors"}
    for path in tmp_path.rglob("*.json"):
        written = json.loads(path.read_text(), parse_constant=pytest.fail)["format"]
        assert written == (2 if path.name == "records.json" else 1)
