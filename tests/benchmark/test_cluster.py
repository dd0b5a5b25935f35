"""Against a real scheduler and workers on 127.0.0.1, started as docs/speed.md says."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import torch
from distributed import Client, LocalCluster

import leakgrid
from leakgrid.benchmark.store import Store
from leakgrid.games.inversion import judge
from tests.harness import (
    ROOT,
    SMALL_TOML,
    Watched,
    outcome,
    run_with,
    small_grid,
    start,
    status_of,
    stored,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

GRID = small_grid(seeds=[0, 1, 2], defenses=["none", "rounding"])
THREADS = str(torch.get_num_threads())
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": THREADS, "MKL_NUM_THREADS": THREADS}


def stop(process):
    for member in (*psutil.Process(process.pid).children(recursive=True), process):
        member.kill()
    process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as running:

        def dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
            running.callback(stop, subprocess.Popen(command, cwd=folder, env=ENVIRONMENT))

        dask("scheduler", "--port", "0")
        # More threads than the docs advise: stages must still not share a process's random generators.
        dask("worker", "--nworkers", "2", "--nthreads", "2", "--memory-limit", "0")
        file = folder / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        with Client(json.loads(file.read_text())["address"], set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
            yield client


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    run_with(Watched(log=str(out / "log")), GRID, out)
    return outcome(out)


def trainings(log):
    """How often each seed's model was begun."""
    return sorted(Counter(line.split()[0] for line in log.read_text().splitlines()).values())


def fetches():
    from leakgrid.benchmark.cluster import _fetch

    return _fetch.cache_info().misses


def test_each_model_is_trained_once_and_data_travels_once(cluster, alone, tmp_path):
    before = cluster.run(fetches)
    run_with(Watched(log=str(tmp_path / "log")), GRID, tmp_path, scheduler=cluster.scheduler.address)
    assert outcome(tmp_path) == alone
    assert trainings(tmp_path / "log") == [1, 1, 1]
    assert str(os.getpid()) not in (tmp_path / "log").read_text().split()
    assert [count - before[worker] for worker, count in cluster.run(fetches).items()] == [1, 1]
    assert not cluster.list_datasets()


def test_every_kind_of_stage_gives_what_one_process_gives(cluster, tmp_path, monkeypatch):
    data = [{"name": "mnist-sample", "private_rows": 300, "public_rows": rows} for rows in (4500, 4600)]
    targets = [{"model": "soft", "data": source, "epochs": 1} for source in data]
    attacks = [{"name": "gamin-shared", "queries": 400, "samples": 8}, {"name": "rmia", "references": 2}]
    parts = [
        {"targets": targets[0], "attacks": attacks},
        {"targets": targets[1], "attacks": "loss", "defenses": {"name": "dp-sgd", "noise_multiplier": 1}},
    ]
    monkeypatch.setattr(judge, "STEPS", 5)  # The judge is slow to train, so both runs share a rough one.
    leakgrid.run({"parts": parts}, out=tmp_path / "one", device="cpu")
    (shared,) = tmp_path.glob("one/store/judge-*")
    shutil.copytree(shared, tmp_path / "many/store" / shared.name)
    results = leakgrid.run(
        {"parts": parts}, out=tmp_path / "many", device="cpu", scheduler=cluster.scheduler.address
    )
    assert set(results.status) == {"ok"}
    assert outcome(tmp_path / "many") == outcome(tmp_path / "one")


def test_a_failure_on_a_worker_fails_only_its_cell(cluster, tmp_path):
    target = GRID["targets"][0] | {"optimizer": "sgd", "learning_rate": [3e38, 0.01], "epochs": 10}
    results = leakgrid.run(small_grid(targets=[target]), out=tmp_path, scheduler=cluster.scheduler.address)
    assert results.status.tolist() == ["failed", "ok"]
    assert "diverged" in results.reason[0]


def drive_until_killed(out, address):
    def save(store, key, artifact, plain=Store.save):
        if len(stored(out)) == 8:
            os.kill(os.getpid(), signal.SIGKILL)
        plain(store, key, artifact)

    Store.save = save
    run_with(Watched(log=str(out / "log")), GRID, out, scheduler=address)


def test_a_killed_driver_resumes(cluster, alone, tmp_path):
    address = cluster.scheduler.address
    assert status_of(start(drive_until_killed, tmp_path, address)) == -signal.SIGKILL
    kept = stored(tmp_path)
    run_with(Watched(log=str(tmp_path / "log")), GRID, tmp_path, scheduler=address)
    assert len(kept) == 8
    assert kept.items() <= stored(tmp_path).items()
    assert outcome(tmp_path) == alone
    assert not cluster.list_datasets()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_refused_when_the_workers_have_no_gpu(cluster, tmp_path):
    with pytest.raises(leakgrid.InputError, match=r"worker .* has no GPU"):
        leakgrid.run(GRID, out=tmp_path, device="cuda", scheduler=cluster.scheduler.address)


def test_workers_with_another_leakgrid_are_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(leakgrid, "__version__", "0.0")
    with pytest.raises(leakgrid.InputError, match=r"needs leakgrid 0\.0"):
        leakgrid.run(GRID, out=tmp_path, scheduler=cluster.scheduler.address)


def test_a_killed_worker_costs_only_its_stage(cluster, alone, tmp_path):
    fatal = Watched(log=str(tmp_path / "log"), fatal=True)
    run_with(fatal, GRID, tmp_path, scheduler=cluster.scheduler.address)
    assert trainings(tmp_path / "log") == [1, 1, 2]
    assert outcome(tmp_path) == alone


def test_the_only_local_worker_is_killed_and_comes_back(alone, tmp_path, monkeypatch):
    # The caller is a script as people write them, with no `if __name__ == "__main__"`: it must not run again.
    script = tmp_path / "script.py"
    script.write_text("open(__file__ + '.ran', 'w')")
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script), __spec__=None))
    run_with(Watched(log=str(tmp_path / "log"), fatal=True), GRID, tmp_path, workers=1)
    assert not list(tmp_path.glob("*.ran"))
    assert trainings(tmp_path / "log") == [1, 1, 2]
    assert outcome(tmp_path) == alone
    assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "log").read_text().split()[1::2])


def test_a_lost_scheduler_ends_the_run_and_keeps_its_work(tmp_path, cli, monkeypatch):
    def save(store, key, artifact, plain=Store.save):
        plain(store, key, artifact)
        fleeting.close()

    (tmp_path / "grid.toml").write_text(SMALL_TOML)
    monkeypatch.setattr(Store, "save", save)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as fleeting:
        options = "--out", tmp_path, "--scheduler", fleeting.scheduler_address
        status, printed = cli("run", tmp_path / "grid.toml", *options)
    assert (status, "the same command resumes" in printed) == (1, True)
    assert len(stored(tmp_path)) == 1


@pytest.mark.gpu
def test_workers_share_a_gpu(tmp_path):
    grid = GRID | {"attacks": ["loss", {"name": "gamin-shared", "queries": 6400}]}
    one, many = (leakgrid.run(grid, out=tmp_path / str(n), device="cuda", workers=n) for n in (None, 3))
    assert set(many.status) == {"ok"}
    assert many.queries.equals(one.queries)
    for column in ("accuracy", "auc", "likeness"):
        assert many[column].mean() == pytest.approx(one[column].mean(), abs=0.05)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--workers", "0"], "at least 1"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
        (["--scheduler", "nonsense://"], "no Dask scheduler"),
    ],
)
def test_bad_options_exit_2(options, named, tmp_path, cli):
    (tmp_path / "grid.toml").write_text(SMALL_TOML)
    status, printed = cli("run", tmp_path / "grid.toml", "--out", tmp_path / "out", *options)
    assert (status, named in printed) == (2, True)
    assert not (tmp_path / "out").exists()
