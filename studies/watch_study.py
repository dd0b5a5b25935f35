"""What `leakgrid.watch` says of sound and broken loops: `watch_study.py adult.data [SEEDS [FIRST [ROWS]]]`.

Every loop runs once, and the plain one on so many seeds. Seconds are of CPU time, training included.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import pandas as pd
from watched_loops import BUGS, SOUND, UNSURE, Loop, adult


def audited(name: str, train: Callable[..., Loop], data: Any, seed: int) -> dict[str, Any]:
    start = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        results = train(data, seed).audit(out)
    row = results.reindex(columns=["wrong", "epsilon_estimate", "epsilon_lower"]).iloc[0]
    return {"loop": name, "verdict": results.attrs["verdict"], **row, "seconds": time.process_time() - start}


def main(path: str, seeds: str = "100", first: str = "0", rows: str = "8000") -> None:
    data = tuple(each[: int(rows)] for each in adult(path))
    loops = SOUND | {name: train for name, (_, train) in (BUGS | UNSURE).items()}
    once = pd.DataFrame(audited(name, train, data, int(first)) for name, train in loops.items())
    print(once.round(2).to_string(index=False), flush=True)
    numbers = range(int(first), int(first) + int(seeds))
    plain = pd.DataFrame(audited("plain", SOUND["plain"], data, seed) for seed in numbers)
    print(plain.verdict.value_counts().to_string(), plain.describe().round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
