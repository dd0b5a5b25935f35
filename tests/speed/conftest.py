"""`make bench`: each hot path beside its plain baseline.

    def test_teachers(versus, device, scale):
        rows = ...  # `scale` is 1, the usual size, and then 10.
        versus("PATE teachers", fast=lambda: ..., plain=lambda: ..., size=f"{50 * scale} teachers")

A test runs once for each side, so that pytest-benchmark records both. Nothing here fails on a timing.
"""

import ctypes
import gc
import os
import platform
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HEADER = ["Hot path", "Size", "Time per", "Plain", "Fast", "Ratio", "Plain peak", "Fast peak"]
MEASURED = defaultdict(dict)


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture(params=[1, 10], ids=["usual", "tenfold"])
def scale(request):
    return request.param


@pytest.fixture(params=["plain", "fast"])
def versus(request, benchmark):
    """Times `plain()` or `fast()`, and gives what it returned.

    Where the sides do different amounts of work, `units` says how many of `per` each does, as (plain, fast).
    One untimed call comes first, which warms caches and measures the peak memory. Work that takes
    minutes can say `warm_up=False`, and is then measured as it is timed.
    """
    side = request.param

    def measure(name, *, plain, fast, size, per="call", units=(1, 1), rounds=3, warm_up=True):
        work, count = (plain, units[0]) if side == "plain" else (fast, units[1])

        def finished():
            result = work()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            return result

        benchmark.group = f"{name}, {size}"
        timed = partial(benchmark.pedantic, finished, rounds=rounds)
        with (gpu_peak if DEVICE.type == "cuda" else resident_peak)() as peak:
            result = finished() if warm_up else timed()
        if warm_up:
            timed()
        benchmark.extra_info["peak_bytes"] = peak.bytes
        if benchmark.stats:
            MEASURED[name, size, per][side] = benchmark.stats["median"] / count, peak.bytes
        return result

    return measure


@contextmanager
def gpu_peak():
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before, peak = torch.cuda.memory_allocated(), SimpleNamespace()
    yield peak
    peak.bytes = torch.cuda.max_memory_allocated() - before


@contextmanager
def resident_peak():
    """How far the memory of this process and its children rose, sampled every 20 ms."""

    def resident():
        total = process.memory_info().rss
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                total += child.memory_info().rss
        return total

    def watch():
        while not done.wait(0.02):
            peak.bytes = max(peak.bytes, resident() - before)

    gc.collect()
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or memory that an earlier test freed would hide the rise.
    process, done, peak = psutil.Process(), threading.Event(), SimpleNamespace(bytes=0)
    before, watcher = resident(), threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def pytest_terminal_summary(terminalreporter):
    rows = [
        [
            *case,
            _time(plain[0]),
            _time(fast[0]),
            f"{plain[0] / fast[0]:.2f}x",
            _size(plain[1]),
            _size(fast[1]),
        ]
        for case, sides in MEASURED.items()
        if (plain := sides.get("plain")) and (fast := sides.get("fast"))
    ]
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    lines = [HEADER, ["-" * width for width in widths], *rows]
    table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    cpu = f"{platform.machine()} CPU ({os.cpu_count()} cores, {torch.get_num_threads()} torch threads)"
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else cpu
    text = f"`make bench` on {hardware}, torch {torch.__version__}. Times are medians.\n\n{table}\n"
    terminalreporter.section("fast against plain")
    terminalreporter.write(text)
    if path := os.environ.get("LEAKGRID_BENCH_FILE"):
        Path(path).write_text(text, encoding="utf-8")


def _time(seconds):
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _size(count):
    return f"{count / 2**20:,.0f} MiB"
