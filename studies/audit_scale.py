"""Time and memory to audit a predictions CSV of ten classes: python studies/audit_scale.py"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

CLASSES = 10


def write(path: Path, rows: int) -> None:
    draws = np.random.default_rng(0)
    for start in range(0, rows, 10_000):  # In pieces: a child process inherits its parent's peak memory.
        count = min(10_000, rows - start)
        labels, members = draws.integers(CLASSES, size=count), draws.integers(2, size=count)
        logits = draws.normal(size=(count, CLASSES))
        logits[np.arange(count), labels] += 2 + members
        table = pd.DataFrame(special.softmax(logits, 1)).assign(member=members, label=labels)
        table.to_csv(path, mode="a" if start else "w", header=not start, index=False)


def main() -> None:
    print("| Rows | File | Time | CPU time | Peak memory |\n|---|---|---|---|---|")
    for rows in (1000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "predictions.csv"), rows)
            command = [sys.executable, "-m", "leakgrid", "audit", str(path), "--out", f"{folder}/out"]
            silent, start = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)], time.perf_counter()
            _, status, usage = os.wait4(
                os.posix_spawn(command[0], command, os.environ, file_actions=silent), 0
            )
            if status:
                sys.exit("the audit failed")
            times = f"{time.perf_counter() - start:.1f} s | {usage.ru_utime + usage.ru_stime:.1f} s"
            size, peak = path.stat().st_size / 1e6, usage.ru_maxrss / 2**10
            print(f"| {rows:,} | {size:.1f} MB | {times} | {peak:,.0f} MiB |")


if __name__ == "__main__":
    main()
