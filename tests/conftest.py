import logging
import os
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import torch

from leakgrid import cli as command_line
from leakgrid.benchmark import executor
from leakgrid.data.mnist import MnistSample
from leakgrid.games.inversion import judge
from tests.harness import without_plots

ROOT = Path(__file__).parent.parent


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data_dir():
    """The full data sets, one folder each. Tests that need them skip without them."""
    folder = Path(os.environ.get("LEAKGRID_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set LEAKGRID_TEST_DATA to a folder that holds the full data sets")
    return folder


@pytest.fixture(scope="session")
def adult(data_dir):
    """UCI Adult, shuffled."""
    names = "age work weight education years marital job family race sex gain loss hours country income"
    table = pd.read_csv(data_dir / "adult" / "adult.data", names=names.split(), skipinitialspace=True)
    return table.sample(frac=1, random_state=0)


@pytest.fixture(scope="session")
def digits():
    return MnistSample().load(Path())


@pytest.fixture(scope="module")
def tables_only():
    with without_plots():
        yield


@pytest.fixture
def unreported(monkeypatch):
    """Skips drawing the report, which takes longer than a small audit does."""
    monkeypatch.setattr("leakgrid.benchmark.publishing.publish", lambda results, first: None)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit status and all that it printed."""

    logger = logging.getLogger("leakgrid")
    monkeypatch.setattr(
        logger, "handlers", []
    )  # The command line sets these, and they would outlive the test.
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["leakgrid", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            command_line.main()
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run


@pytest.fixture
def tiny_grid():
    """The smallest grid that trains, attacks and reports."""
    return {
        "targets": [{"model": "soft", "data": {"name": "mnist-sample", "private_rows": 500}, "epochs": 2}],
        "attacks": [{"name": "loss"}],
    }


@pytest.fixture(scope="session", autouse=True)
def judges_trained_once():
    """A judge depends on its data alone, and takes longer to train than all else in a small run."""
    trained, train = {}, judge._train

    def once(context):
        if context.data.digest not in trained:
            trained[context.data.digest] = train(context)
        return trained[context.data.digest]

    def perform(work, context):
        return executor_perform(once if work is train else work, context)

    executor_perform = executor.perform
    with patch.object(executor, "perform", perform):
        yield
