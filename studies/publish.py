"""Run a suite or a grid, and copy its boards to results/: `publish.py GRID [flags of leakgrid run]`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
COLOURS = 256
WITHHELD = r"!\[.*\]\(pictures/[^)]*(att-faces|pilot-parliaments|cifar-10)[^)]*\)"
"""They show real people, or have no licence, and are not ours to pass on."""


def main(suite: str, *flags: str) -> None:
    out = Path(os.environ.get("OUT_ROOT", "leakgrid-out")) / Path(suite).stem
    subprocess.run([sys.executable, "-m", "leakgrid", "run", suite, "--out", out, *flags], check=True)
    commit = os.environ.get("COMMIT") or subprocess.getoutput("git rev-parse --short HEAD")
    copy(out, f"Command: `{' '.join(['leakgrid run', suite, *flags])}`, at commit {commit}.")


def copy(out: Path, origin: str) -> None:
    published = ROOT / "results" / out.name
    shutil.rmtree(published, ignore_errors=True)
    (published / "pictures").mkdir(parents=True)
    shutil.copy(out / "results.csv", published)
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
    records = json.loads((out / "records.json").read_bytes())["records"]
    if records[0]["protocol"]:
        copy_track(out, published, records)


def copy_track(out: Path, published: Path, records: list[dict]) -> None:
    """Its scorecard also ships in the wheel. A test holds the code to the settings that gave it."""
    for ending in ("csv", "tex"):
        shutil.copy(out / f"scorecard.{ending}", published)
    shutil.copy(out / "scorecard.csv", ROOT / "leakgrid" / "benchmark" / "published" / f"{out.name}.csv")
    settings = {
        record[name]: {part: record["settings"][part] for part in parts}
        for record in records
        for name, parts in {
            "target": ("target", "data"),
            "defense": ("training", "outputs"),
            "attack": ("attack",),
        }.items()
    }
    (published / "settings.json").write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
