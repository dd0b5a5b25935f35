"""Run a suite or a grid, and copy its boards to results/: `publish.py GRID [flags of leakgrid run]`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

RESULTS = Path(__file__).parents[1] / "results"
COLOURS = 256
WITHHELD = r"!\[.*\]\(pictures/[^)]*(att-faces|pilot-parliaments|cifar-10)[^)]*\)"
"""They show real people, or have no licence, and are not ours to pass on."""


def main(suite: str, *flags: str) -> None:
    name = Path(suite).stem
    out, published = Path(os.environ.get("OUT_ROOT", "leakgrid-out")) / name, RESULTS / name
    subprocess.run([sys.executable, "-m", "leakgrid", "run", suite, "--out", out, *flags], check=True)
    commit = os.environ.get("COMMIT") or subprocess.getoutput("git rev-parse --short HEAD")

    shutil.rmtree(published, ignore_errors=True)
    (published / "pictures").mkdir(parents=True)
    shutil.copy(out / "results.csv", published)
    command = " ".join(["leakgrid run", suite, *flags])
    origin = f"Command: `{command}`, at commit {commit}, on {os.cpu_count()} cores."
    board = (out / "leaderboard.md").read_text(encoding="utf-8")
    board = board.replace(f" --out {shlex.quote(str(out))}", "")
    board = re.sub(WITHHELD, "*These pictures are not published; run the command below to see them.*", board)
    (published / "leaderboard.md").write_text(f"{board}\n{origin}\n", encoding="utf-8")
    for path in (out / "pictures").glob("*.png"):
        if path.name in board:
            with Image.open(path) as picture:
                picture.convert("RGB").quantize(COLOURS).save(
                    published / "pictures" / path.name, optimize=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
