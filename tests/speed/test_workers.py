"""Two workers against one, at one thread each. Starting the workers and writing the report are included."""

import tempfile

import pytest
import torch

import leakgrid


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_two_workers(versus, one_thread):
    def run(workers):
        with tempfile.TemporaryDirectory() as out:
            return leakgrid.run("quickstart", out=out, device="cpu", workers=workers)

    results = versus(
        "two workers against one",
        plain=lambda: run(1),
        fast=lambda: run(2),
        size="quickstart",
        rounds=1,
        warm_up=False,
    )
    assert set(results.status) == {"ok"}
