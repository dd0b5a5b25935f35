"""Small grids, components that misbehave on purpose, and real processes to kill."""

import multiprocessing
import os
import signal
import time
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import pandas as pd

from leakgrid.benchmark.api import Engine
from leakgrid.benchmark.grid import read_grid
from leakgrid.defenses.plain import Plain
from leakgrid.reports import publish

ROOT = Path(__file__).parent.parent
SMALL = {"model": "soft", "data": {"name": "mnist-sample", "private_rows": 500}, "epochs": 2}
SMALL_TOML = """
[[targets]]
model = "soft"
data = { name = "mnist-sample", private_rows = 500 }
epochs = 2

[[attacks]]
name = "loss"
"""


def small_grid(**axes):
    return {"targets": [SMALL], "attacks": ["loss"], **axes}


def without_plots():
    """Reports keep only their summary tables. The plots take nine tenths of a small run's time."""
    return patch.object(publish, "in_depth", lambda results: [])


def stored(out):
    """Each finished stage, with a stamp that changes if it is written again."""
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("store/[a-z]*/info.json")}


def kinds(keys):
    return sorted(key.partition("-")[0] for key in keys)


def outcome(out):
    """All that a run found: its rows but for their times, and the bytes of its evidence."""
    rows = pd.read_csv(out / "results.csv").drop(columns="seconds")
    return rows.to_csv(), [(out / path).read_bytes() for path in rows.evidence.dropna()]


def start(function, *arguments):
    """A process of its own, forked from one that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo", "torch.utils.tensorboard"])
    process = context.Process(target=_quickly, args=(function, *arguments))
    process.start()
    return process


def _quickly(function, *arguments):
    with without_plots():
        function(*arguments)


def status_of(process):
    process.join(600)
    process.kill()
    return process.exitcode


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


class Watched(Plain):
    """Plain training that notes each start in a file, and whose process is killed on the first, if fatal."""

    name: ClassVar[str] = "watched"
    log: str
    fatal: bool = False

    @property
    def label(self):
        return self.name

    def identity(self):
        return {"name": self.name}

    def train(self, job):
        with Path(self.log).open("a") as file:
            file.write(f"{job.seed} {os.getpid()}\n")
        if self.fatal:
            try:
                Path(f"{self.log}.killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return super().train(job)


def run_with(defense, grid, out, **options):
    """Run the grid with a training defense that is in no catalog."""
    read = read_grid(grid)
    cells = [replace(cell, training=defense) for cell in read.cells]
    with without_plots():
        Engine(out, device="cpu", **options).execute(replace(read, cells=cells))
